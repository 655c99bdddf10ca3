env: {URL: "http://127.0.0.1:$port/"}

tasks:
  build:
    # The second input makes ../words:build a need.
    inputs: [src, ../words/dist/words.txt]
    outputs: [dist/index.html]
    run: sed 's|.*|<p>&</p>|' ../words/dist/words.txt | cat src/header.html - > dist/index.html
  serve:
    inputs: [dist/index.html]
    run: python3 -m http.server --bind 127.0.0.1 "$port" --directory dist
    ready: python3 -c 'import os, urllib.request as web; web.urlopen(os.environ["URL"])'
  test:
    needs: serve
    cache: true
    shell: python3
    run: |
      import os
      from urllib.request import urlopen

      assert b"<p>pole</p>" in urlopen(os.environ["URL"]).read()
