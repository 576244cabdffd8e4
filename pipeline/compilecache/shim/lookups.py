"""The names under which a preprocessor can have looked for a file, as told from the text of the files that it read.

Line markers name only the files that were entered. Direct mode must also know those that were only asked about.
"""

import os
import re
from collections.abc import Sequence

_INCLUDED = re.compile(rb'include(?:_next)?\s*(?:<([^<>\n]+)>|"([^"\n]+)")')
_PASSED = re.compile(rb'\(\s*(?:<([\w./+-]+)>|"([\w./+-]+\.\w+)")\s*\)')
"""A name as the argument of any macro, which may hand it on to `#include` or `__has_include`."""
_EMBED = re.compile(rb"(?:#|%:|\*/)[ \t]*embed\b|__has_embed\s*\(")
_STRING_OR_COMMENT = re.compile(rb'("(?:[^"\\\n]|\\.)*"|\'\\?.\'|\(\s*<[^<>\n]*>)|//[^\n]*|/\*(?s:.*?)\*/')
_DIRECTIVE = re.compile(rb"(?m)^\s*(?:#|%:)[ \t]*(\w+)(.*)")
_DEFINITION = re.compile(rb"\s*(\w+)(?:\(([^)]*)\))?(.*)")
_OBJECT_MACRO = re.compile(rb"define[ \t]+(\w+)(?![\w(])")
_PREDEFINED = re.compile(rb"linux|unix|i386|_[A-Z_]\w*")
_OPERAND = re.compile(rb'\s*\(\s*(?:<([^<>]+)>|"([^"]+)"|(\w+))\s*\)')
_TESTED_FOR = re.compile(rb"defined\s*\(?\s*$")
_QUERIES = frozenset((b"__has_include", b"__has_include_next", b"__has_include__", b"__has_include_next__"))
_PIECE_OF_A_QUERY = re.compile(rb"\b(?:__h(?:as?_?)?|_?has_include\w*)\s*(?:##|[,)])")


class Untrackable(Exception):
    """What the preprocessor looked for cannot be told from the text."""


def names(files: Sequence[bytes], options: Sequence[str]) -> set[str]:
    """`files` are the contents of all that was read."""
    definitions = (f"#define {option[2:].replace('=', ' ', 1)}\n" for option in options if option.startswith("-D"))
    texts = [_joined_lines(text) for text in (*files, os.fsencode("".join(definitions)))]
    if any(b"embed" in text and _EMBED.search(text) for text in texts):
        raise Untrackable
    found = {b"".join(groups) for text in texts for way in (_INCLUDED, _PASSED) for groups in way.findall(text)}
    macros = {name for text in texts for name in _OBJECT_MACRO.findall(text)}
    queries, seen = set(_QUERIES), set[bytes]()
    while new := queries - seen:  # a macro that only hands its argument to a query is one too
        seen |= new
        uses = re.compile(rb"\b(?:%s)\b" % b"|".join(new))
        for text in texts:
            if any(name in text for name in (new - _QUERIES or {b"__ha"})):
                code = _STRING_OR_COMMENT.sub(lambda match: match[1] or b" ", text)
                for directive, rest in _DIRECTIVE.findall(code):
                    found |= _asked_in(directive, rest, uses, macros, queries)
    return set(map(os.fsdecode, found))


def _joined_lines(text: bytes) -> bytes:
    text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return re.sub(rb"\\[ \t]*\n", b"", text)


def _asked_in(
    directive: bytes, rest: bytes, uses: re.Pattern[bytes], macros: set[bytes], queries: set[bytes]
) -> set[bytes]:
    """The names that one directive asks about. If it defines a further query, that is added to `queries`."""
    defined, parameters = b"", list[bytes]()
    if directive == b"define" and (definition := _DEFINITION.match(rest)):
        defined, parameters, rest = definition[1], re.findall(rb"\w+", definition[2] or b""), definition[3]
        parameters.append(b"__VA_ARGS__")
    elif directive not in (b"if", b"elif"):
        return set()
    if _PIECE_OF_A_QUERY.search(rest) and b";" not in rest:  # with one, it is code, which no `#if` can hold
        raise Untrackable
    found = set()
    for use in uses.finditer(rest):
        if _TESTED_FOR.search(rest, 0, use.start()):
            continue
        if not (operand := _OPERAND.match(rest, use.end())):
            raise Untrackable
        bracketed, quoted, word = operand.groups()
        if word:
            if word not in parameters:
                raise Untrackable
            queries.add(defined)
            continue
        # Between angle brackets, macros are expanded unless the preprocessor's own query stands in the `#if` itself.
        expanded = re.findall(rb"\w+", bracketed) if bracketed and (defined or use[0] not in _QUERIES) else []
        if any(part in macros or part in parameters or _PREDEFINED.fullmatch(part) for part in expanded):
            raise Untrackable
        found.add(bracketed or quoted)
    return found
