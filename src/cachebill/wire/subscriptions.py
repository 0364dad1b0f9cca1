"""Tell a subscription's traffic, which has no bill to lower and takes only its own client's requests."""

from collections.abc import Mapping

_TOKENS = ("sk-ant-oat",)
_ADDRESSES = ("chatgpt.com/", "githubcopilot.com/", "cloudcode-pa.googleapis.com/", "/backend-api/codex/")


def is_subscription(url: str, headers: Mapping[str, str] | None, credential: str = "") -> bool:
    """`headers` have lower-case names. They also tell it behind a gateway, and in a log without keys."""
    headers = headers or {}
    return (
        credential.startswith(_TOKENS)
        or any(address in url for address in _ADDRESSES)
        or "chatgpt-account-id" in headers
        or "oauth-" in headers.get("anthropic-beta", "")
    )
