package: {name: plain, version: "1.0"}
build:
  script:
    - mkdir -p $PREFIX/share
    - echo plain > $PREFIX/share/plain
requirements:
  host: [zed]
tests:
  - script: test -s $PREFIX/share/plain
