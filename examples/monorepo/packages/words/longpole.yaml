tasks:
  build:
    run: sort -u src/*.txt > dist/words.txt
    inputs: [src]
    outputs: [dist/words.txt]
  test:
    run: sort -c dist/words.txt
    inputs: [dist/words.txt]
