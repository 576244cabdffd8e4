"""Compiles each file once. `shim` replaces the compilers, `attach` hooks it into a build, `server` lends it `store`."""
