"""The two labels that mean something to the pipeline. A channel may have others."""

MAIN = "main"
STAGING = "staging"
