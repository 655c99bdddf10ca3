# Two packages, a web server that runs beside the tests, and a cache that clones can share.
#
#   LONGPOLE_REMOTE_WRITE=1 longpole run    # builds, tests, and fills the shared cache
#   longpole run                            # in a copy beside this folder: restores, and builds nothing
#   cd packages/site && longpole run serve  # serves the page until Ctrl-C

include: [packages/*]
params: {port: 8137}
remote: ../team-cache # Or an address such as s3://bucket/longpole.
default: ["packages/*:test"]
