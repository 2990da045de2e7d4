"""Telling a webhook what a scheduled run did. Its URL is often a secret, and is never shown."""

import json
import os
import time
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

from perdure.core.errors import InputError
from perdure.core.progress import say

WEBHOOK = "PERDURE_WEBHOOK_URL"
_PAUSES = (0, 1, 4)


def webhook_url() -> str | None:
    url = os.environ.get(WEBHOOK) or None
    if url is not None and urlsplit(url).scheme not in ("http", "https"):
        raise InputError(f"The webhook in {WEBHOOK} must start with https:// or http://.")
    return url


def notify(notice: Mapping[str, Any]) -> bool:
    """Post a notice if a webhook is set, and say whether that is settled."""
    if (url := webhook_url()) is None:
        return True
    body = json.dumps(notice).encode()
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
            urllib.request.urlopen(request, timeout=10).close()
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "code", type(error).__name__)
        else:
            return True
    say(f"The webhook failed {len(_PAUSES)} times ({cause}). Check {WEBHOOK}.")
    return False
