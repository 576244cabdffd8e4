"""Whether inline assembly could read a file, for the compilers whose assembler does not say what it read."""

import re

_BETWEEN_STRINGS = re.compile(rb'"[\s,]*(?:R"\w*\(|r?#*")')
_RAW_STRING_END = re.compile(rb'\)\w*"(?=\s*R?")')
_ESCAPE = re.compile(
    rb"\\(?:x([0-9a-fA-F]{2})|[xu]\{([0-9a-fA-F]{1,2})\}|u00([0-9a-fA-F]{2})|([0-7]{1,3})|\n\s*|([tn]))"
)
_READS_OR_BUILDS_DIRECTIVES = re.compile(rb'\.(?:incbin|include\s*["/\\%{]|(?:macro|irpc?)\s+[\w.$]|altmacro\b)', re.I)
_COMPUTED = re.compile(rb"asm(?:__)?(?:\s+\w+)*\s*\(\s*\(")
"""C++ can make the text of `asm` from a constant expression."""

REASON = "the assembler may read a further file (.incbin or .include)"


def may_read_files(code: bytes) -> bool:
    """`code` is C, C++, assembly or Rust. Its strings are joined and unescaped first, as the compiler would do."""
    text = _ESCAPE.sub(_unescaped, _BETWEEN_STRINGS.sub(b"", _RAW_STRING_END.sub(b'"', code)))
    return any(map(_READS_OR_BUILDS_DIRECTIVES.search, (code, text))) or bool(_COMPUTED.search(code))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if digits := escape[1] or escape[2] or escape[3]:
        return bytes([int(digits, 16)])
    if escape[4]:
        return bytes([int(escape[4], 8) % 256])
    return b" " if escape[5] else b""
