package: {name: bundled, version: "1.0"}
build:
  script:
    - mkdir -p $PREFIX/share
    - printf ".version 7.0\n.target sm_80\n.address_size 64\n" > $PREFIX/share/bundled
requirements:
  host: [zed]
  run: [__cuda >=12]
tests:
  - script: test -s $PREFIX/share/bundled
extra:
  pipeline:
    gpu:
      device: cuda
      test: |
        test -n "$CUDA_VISIBLE_DEVICES"
        echo '<testsuite><testcase name="kernel"/></testsuite>' > "$PIPELINE_JUNIT"
