package: {name: withdrawn, version: "1.0"}
build:
  script:
    - mkdir -p $PREFIX/share
    - echo withdrawn > $PREFIX/share/withdrawn
requirements:
  host: [zed]
tests:
  - script: test -s $PREFIX/share/withdrawn
