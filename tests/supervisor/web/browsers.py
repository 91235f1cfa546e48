"""HTTP clients that come over TCP, as a browser does."""

import re

import httpx2

from tests.support.site import PATIENCE


def client(address="", **options):
    return httpx2.Client(
        base_url=address, trust_env=False, verify=False, timeout=PATIENCE, **options
    )


def sign_in(browser, link):
    """As the console does. It returns the answer, and the key that opens only files."""
    answer = browser.get(link)
    key, file_key = re.search('name="keys" content="(.*?) (.*?)"', answer.text).groups()
    browser.headers["Longwatch-Key"] = key
    return answer, file_key
