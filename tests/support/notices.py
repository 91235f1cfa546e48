"""What the tests of notifications share."""

USE_BASH = 'use Bash {"command": "make"}'


def faults(site):
    return site.health("notify")[1:]
