"""The one HTTP client: one treatment of credentials, redirects, certificates and retries."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from itertools import count
from typing import IO, Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import requests
from requests import Response
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context

from pipeline.base.credentials import AccessError, Credential, in_userinfo, stored_for
from pipeline.base.errors import NetworkError
from pipeline.base.secrets import public_url, redact

T = TypeVar("T")
Body = bytes | IO[bytes] | Iterable[bytes] | None
"""It may be sent twice, so a stream must be seekable, and an iterable must start afresh."""

SLOW_ANSWER_SECONDS = 900
"""For a server that checks an upload, or waits for other publishers, before it answers."""
_CONNECT_SECONDS = 30
_PAUSES = (0.1, 0.5)  # before the second and the third attempt
_LONGEST_PAUSE = 30
_MOST_REDIRECTS = 20
_READING = ("GET", "HEAD")
_NOT_ACTED_ON = (429, 503)
_FAILED = (500, 502, 504)


class Client:
    """Credentials come from the address, or else from `credentials`, or else from the machine's files.

    `credentials` are headers. They go to the origin that a request is made to, and never where that redirects.
    With an empty table, none are sent.
    """

    def __init__(self, credentials: Mapping[str, str] | None = None, answer_seconds: float = 120) -> None:
        self.credentials = credentials
        self._timeout = (_CONNECT_SECONDS, answer_seconds)
        self._session = requests.Session()
        self._session.mount("https://", _Certificates())

    def get(self, url: str, read: Callable[[Response], T], headers: Mapping[str, str] | None = None) -> T:
        """What `read` makes of the response, whatever its status. It starts again if the body breaks off."""
        with _reported(url):
            for pause in _PAUSES:
                with self._send("GET", url, None, headers) as response:
                    try:
                        return read(response)
                    except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                        time.sleep(pause)
            with self._send("GET", url, None, headers) as response:
                return read(response)

    @contextmanager
    def request(
        self, method: str, url: str, body: Body = None, headers: Mapping[str, str] | None = None
    ) -> Iterator[Response]:
        """The response, whatever its status, with its body still to be read."""
        with _reported(url), self._send(method, url, body, headers) as response:
            yield response

    def _send(self, method: str, url: str, body: Body, headers: Mapping[str, str] | None) -> Response:
        target = url
        for _ in range(_MOST_REDIRECTS):
            address, credentials = self._authorized(target, url)
            response = self._retrying(method, address, body, {**(headers or {}), **credentials})
            if not response.is_redirect:
                return response
            response.close()
            target = urljoin(address, self._session.get_redirect_target(response))
            # Any other redirect turns an upload into a GET, whose success would pass for the upload's.
            if method not in _READING and response.status_code not in (307, 308):
                raise NetworkError(redact(f"{public_url(url)} leads to {public_url(target)}: use that address"))
        raise NetworkError(redact(f"{public_url(url)} redirects without end"))

    def _authorized(self, url: str, first: str) -> tuple[str, Mapping[str, str]]:
        """The address and the headers to send for `url`, on the way from `first`."""
        parts = urlsplit(url)
        if not self._session.should_strip_auth(first, url):  # type: ignore[no-untyped-call]
            credential = in_userinfo(url) or in_userinfo(first)
            if not credential and not _has_token(first):
                if self.credentials is not None:
                    return url, self.credentials
                credential = stored_for(url)
        elif not (credential := in_userinfo(url)):
            credential = _own_credential(url, first)
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
        if credential and credential.in_path and not _has_token(url):
            parts = parts._replace(path=f"/t/{quote(credential.secret, safe='')}{parts.path}")
        return parts.geturl(), credential.headers if credential else {}

    def _retrying(self, method: str, url: str, body: Any, headers: Mapping[str, str]) -> Response:
        """A POST may have been carried out though its answer was lost, so it is repeated only when turned away."""
        again = _NOT_ACTED_ON if method == "POST" else (*_NOT_ACTED_ON, *_FAILED)
        for attempt in count():
            last = attempt == len(_PAUSES)
            if hasattr(body, "seek"):
                body.seek(0)
            try:
                response = self._session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    auth=lambda request: request,  # or requests would look into `.netrc` by its own rules
                    allow_redirects=False,
                    stream=True,
                    timeout=self._timeout,
                )
            except requests.ConnectionError as error:
                if last or method == "POST" or isinstance(error, requests.exceptions.SSLError | requests.Timeout):
                    raise
                asked = ""
            else:
                if last or response.status_code not in again:
                    break
                response.close()
                asked = response.headers.get("Retry-After", "")
            time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else _PAUSES[attempt])
        return response


def refusal(response: Response, message: str = "") -> NetworkError:
    """The error for a response that is no success. Without a `message`, it quotes the server."""
    message = message or f"{response.status_code} {response.reason}: {redact(response.text)[:300].strip()}"
    if response.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return NetworkError(redact(message))
    sent = response.request
    had_credentials = "Authorization" in sent.headers or "X-API-Key" in sent.headers or _has_token(sent.url or "")
    return AccessError(redact(message), response.status_code, had_credentials)


def _has_token(url: str) -> bool:
    return urlsplit(public_url(url)).path != urlsplit(url).path


def _own_credential(url: str, first: str) -> Credential | None:
    """Another origin gets only what is stored for it in particular, and not over a connection that lost its TLS."""
    downgraded = first.startswith("https:") and not url.startswith("https:")
    credential = stored_for(url)
    return None if downgraded or credential in (stored_for(first), stored_for("")) else credential


@contextmanager
def _reported(url: str) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, UnicodeError) as error:
        # The outer errors quote the path or a header, in forms that `redact` may not know.
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:
            cause = inner
        reason = str(cause)
        if isinstance(error, requests.exceptions.InvalidHeader | UnicodeError):
            reason = "its address or its token holds a character that HTTP does not allow"
        elif isinstance(cause, ssl.SSLCertVerificationError):
            reason += "; name the certificate of its authority in $SSL_CERT_FILE"
        raise NetworkError(redact(f"cannot reach {public_url(url)}: {reason}")) from None


class _Certificates(HTTPAdapter):
    """Trusts what rattler does, the system's authorities or `$SSL_CERT_FILE`, as well as requests' own bundle."""

    @cached_property
    def _context(self) -> ssl.SSLContext:
        (context := create_urllib3_context()).load_default_certs()
        return context

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._context}
