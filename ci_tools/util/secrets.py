"""The scrubber: all text that is printed, stored or posted goes through it on its way out.

Verdicts are reached on the text as it was. A record is scrubbed field by field, never as JSON, and
a value that may be an ordinary word is only taken out of prose, so that ids and paths stay whole.
"""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus, unquote

T = TypeVar("T")

SECRET_WORDS = r"TOKEN|SECRET|PASSWORD|CREDENTIAL|API_?KEY|ACCESS_KEY"
# As whole words, so that a setting such as MAX_TOKENS is none.
_SECRET_NAME = re.compile(
    rf"(?<![a-z])({SECRET_WORDS})S?(?<!TOKENS)(?![a-z])|PASS(WORD|WD|PHRASE)$|_PAT$", re.IGNORECASE
)
_SECRET_FLAG = re.compile(
    r"(?i:(?:-(?:token|secret|password|(?:api|access|license)[-_]?key)[= ]|\bBearer )['\"]?)"
    r"([^\s'\"$/][^\s'\"]{7,})"
)
_LOGIN = re.compile(r"(?<=://)[^/?#\s]*@")
# An HTTP library's message may give the path alone, as in "with url: /file?signature=...".
_QUERY = re.compile(r"((?:://|\burl: /)[^\s?#\"'<>]*+\?)([^\s#\"'<>`]*[^\s#\"'<>`.,:;)\]\\])")
_WITHHELD = "withheld-"
_PUBLIC_QUERY = re.compile(rf"(download|raw)=(true|1)|{_WITHHELD}[0-9a-f]{{8}}")
# A tool's diagnostic may quote a constant of the program, in hexadecimal or as a list.
_TENSOR_DATA = re.compile(
    r'(?<="0x)[0-9A-Fa-f]{16,}|(?:(?<=<\[)|(?<= left out\]\n))[-+.,\[\] 0-9A-Fa-f]{200,}'
)
# A client may have read its token from a file, so that no variable holds it.
_TOKEN = re.compile(
    r"(?<=Bearer )[\w.~+/=-]{16,}|(?<=: Basic )[\w+/=]{8,}|\b(?:hf|gh[pousr])_[A-Za-z0-9]{30,}"
)
# Each of the patterns above needs one of these. Searching for each is quicker than for their union.
_SIGNS = ("://", "url: /", '"0x', r"<\[", " left out]", "B(earer|asic) ", "hf_", "gh[pousr]_")
_MANY = 100  # items in one field
_TOKEN_CHARACTER = r"[\w+=-]"
_ORDINARY = re.compile(r".{0,3}|[\d.,-]{0,5}|true|false|none|null|auto", re.IGNORECASE)
_END = 12  # characters at either end by which a long value is known, where a log was cut short
# The fields that hold sentences, a tool's words or a command line.
_PROSE = frozenset((
    "reason", "log", "error", "problem", "problems", "warnings", "note", "notes", "notices",
    "summary", "why", "body", "commands", "repro", "compile_flag", "run_wrapper", "env",
    "flags", "needed_flags", "unneeded_flags", "disappears", "environment",
))  # fmt: skip
_AS_WRITTEN = frozenset(("case",))  # the suite's own words, which are not prose


@dataclasses.dataclass(frozen=True)
class _Secrets:
    variables: dict[str, str]  # the name of each value that was passed by name
    others: set[str]


_OF_THE_PROCESS = _Secrets({}, set())
_known = ContextVar("secrets", default=_OF_THE_PROCESS)


def is_secret(name: str) -> bool:
    """Return whether a variable's name says that it holds a credential."""
    return bool(_SECRET_NAME.search(name))


def conceal_variable(name: str, value: str) -> None:
    """Have the value replaced by `${name}` in all text from now on."""
    _known.get().variables[value] = name
    conceal_credentials_in(value)


def conceal_credentials_in(text: str) -> None:
    """Note those in a URL or a flag, which a tool or a server may repeat on their own."""
    others = _known.get().others
    others.update(_SECRET_FLAG.findall(text))
    for login in _LOGIN.findall(text):
        user, _, password = login[:-1].partition(":")
        others.update(part for part in (password, unquote(password), user) if len(part) >= 16)
        others.update(filter(_is_credential, (password, unquote(password))))
    for _, query in _QUERY.findall(text):
        for name, _, value in (pair.partition("=") for pair in query.split("&")):
            if len(value) >= 8 and (is_secret(name) or re.search(r"(?i)sig|key", name)):
                others.update((value, unquote(value)))


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    """Put back the values of these variables, where the text has `${NAME}`."""
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), text)


def forget_secrets() -> None:
    """Start afresh, for another run in the same process. Runs on other threads keep theirs."""
    _known.set(_Secrets({}, set()))


def is_withheld(url: str) -> bool:
    """Return whether the scrubber has taken this URL's query."""
    return f"?{_WITHHELD}" in url


def scrub(text: str) -> str:
    """Return the text without known secrets, URLs' logins and queries, and tensors' data."""
    return _current().prose(text)


def scrubbed(record: T) -> T:
    """Return a struct, or a container of structs, with each of its texts scrubbed."""
    clean: T = _current().record(record)
    return clean


class _Scrubber:
    def __init__(self, marks: Mapping[str, str], credentials: Iterable[str]) -> None:
        self._marks = {
            form: mark
            for value, mark in marks.items()
            for form in _spellings(value)
            if not _ORDINARY.fullmatch(form)
        }
        self._in_prose = _pattern(self._marks)
        self._anywhere = _pattern(
            form for value in credentials for form in _spellings(value) if _is_credential(form)
        )
        signs = {part for form in self._marks for part in (form[:_END], form[-_END:])}
        in_json = (re.escape(json.dumps(sign, ensure_ascii=False)[1:-1]) for sign in signs)
        self._signs = [re.compile(sign.encode(errors="replace")) for sign in (*_SIGNS, *in_json)]

    def prose(self, text: str) -> str:
        return _TENSOR_DATA.sub("...", _TOKEN.sub("***", self._without(self._in_prose, text)))

    def record(self, item: Any, is_prose: bool | None = False) -> Any:
        """Scrub each text in the item.

        `is_prose` is None where nothing is prose, whatever its field is called.
        """
        if not item:
            return item
        if isinstance(item, str):
            return self.prose(item) if is_prose else self._without(self._anywhere, item)
        if isinstance(item, tuple | list):
            return type(item)(self.record(part, is_prose) for part in item)
        if isinstance(item, dict):
            return {
                self.record(key, None): self._field(key, part, is_prose)
                for key, part in item.items()
            }
        import msgspec  # only now, since --help goes through the scrubber too

        is_struct = isinstance(item, msgspec.Struct)
        if not (is_struct or dataclasses.is_dataclass(item)) or self._is_clean(item):
            return item
        replace: Any = msgspec.structs.replace if is_struct else dataclasses.replace
        names = item.__struct_fields__ if is_struct else vars(item)
        return replace(
            item, **{name: self._field(name, getattr(item, name), is_prose) for name in names}
        )

    def _field(self, name: object, value: Any, in_prose: bool | None) -> Any:
        is_as_written = in_prose is None or name in _AS_WRITTEN
        return self.record(value, None if is_as_written else in_prose or name in _PROSE)

    def _is_clean(self, item: object) -> bool:
        """Say whether the item's JSON has nothing to scrub, which is far quicker than a walk."""
        import msgspec

        fields = msgspec.structs.astuple(item) if isinstance(item, msgspec.Struct) else ()
        if any(type(field) is tuple and len(field) > _MANY for field in fields):
            return False  # each is asked in turn, so that a large run's JSON is never in memory
        try:
            data = msgspec.json.encode(item)
        except (TypeError, UnicodeEncodeError):
            return False
        return not any(sign.search(data) for sign in self._signs)

    def _without(self, values: re.Pattern[str] | None, text: str) -> str:
        # URLs first, so that what stands for a query does not depend on which values are known.
        text = _with_bare_urls(text)
        return values.sub(self._mark, text) if values else text

    def _mark(self, found: re.Match[str]) -> str:
        return found["mark"] or self._marks.get(found[0], "***")


def _current() -> _Scrubber:
    tokens = tuple((os.environ[name], name) for name in os.environ if _holds_credential(name))
    known = _known.get()
    return _scrubber_for(tokens, tuple(known.variables.copy().items()), frozenset(known.others))


@lru_cache(maxsize=1)
def _scrubber_for(
    tokens: tuple[tuple[str, str], ...], passed: tuple[tuple[str, str], ...], others: frozenset[str]
) -> _Scrubber:
    names = {value: name for value, name in tokens if _is_credential(value)} | dict(passed)
    marks = dict.fromkeys(others, "***") | {value: f"${{{name}}}" for value, name in names.items()}
    credentials = [*others, *(value for value, name in names.items() if _holds_credential(name))]
    return _Scrubber(marks, credentials)


@cache
def _holds_credential(name: str) -> bool:
    return is_secret(name) or name.upper().endswith("_KEY")


def _is_credential(value: str) -> bool:
    """Return whether it is too odd to be part of an id or a path by chance."""
    is_odd = len(value) >= 16 or (len(value) >= 8 and not re.fullmatch(r"[a-z -]+", value))
    return is_odd and not value.startswith("/")


def _spellings(value: str) -> set[str]:
    """Return the ways in which a program may print the value, or one line of it."""
    lines = (line.strip() for line in value.splitlines() if len(line.strip()) >= 8)
    raw = os.fsencode(value)
    escaped = (json.dumps(value)[1:-1], repr(value)[1:-1], value.replace("'", "'\"'\"'"))
    quoted = (quote(raw), quote(raw, ""), quote_plus(raw))
    return {value, value.strip(), _with_bare_urls(value), *lines, *escaped, *quoted}


def _pattern(forms: Iterable[str]) -> re.Pattern[str] | None:
    whole, cut = [], []
    for form in sorted(set(forms), key=len, reverse=True):
        whole.append(re.escape(form) if len(form) >= 8 else rf"(?<!\w){re.escape(form)}(?!\w)")
        if re.fullmatch(rf"{_TOKEN_CHARACTER}{{20,}}", form):
            start, end = map(re.escape, (form[:_END], form[-_END:]))
            cut += [f"{start}{_TOKEN_CHARACTER}*", rf"(?m:^){_TOKEN_CHARACTER}*?{end}"]
    return re.compile("|".join([r"(?P<mark>\$\{\w+\})", *whole, *cut])) if whole else None


def _with_bare_urls(text: str) -> str:
    if "@" not in text and "?" not in text:
        return text
    return _QUERY.sub(_withhold_query, _LOGIN.sub("", text))


def _withhold_query(found: re.Match[str]) -> str:
    """Replace a query by a short hash, which keeps apart two URLs that differ only there."""
    import hashlib

    if _PUBLIC_QUERY.fullmatch(found[2]):
        return found[0]
    digest = hashlib.sha256(found[2].encode(errors="replace")).hexdigest()
    return f"{found[1]}{_WITHHELD}{digest[:8]}"
