"""The parsers, by the `type` that a provider has in the config."""

from .acp import AcpParser, agents
from .base import Parser
from .claude import ClaudeParser
from .codex import CodexParser

PARSERS: dict[str, type[Parser]] = {"claude": ClaudeParser, "codex": CodexParser, "acp": AcpParser}
# A provider of one of these names needs neither its type nor its command line written out.
KNOWN_AGENTS: dict[str, tuple[str, tuple[str, ...]]] = {
    name: ("acp", command) for name, command in agents.COMMAND_LINES.items()
}


def describer(provider: str, tool_name: str) -> type[Parser]:
    """The parser that can describe a stored call of this provider, which is "type/name".

    A turn that was imported, or stored by a library user, may name no type of ours. Then the name
    of the tool decides, and for an unknown name `Parser` itself makes a guess.
    """
    if parser := PARSERS.get(provider.partition("/")[0]):
        return parser
    return next((parser for parser in PARSERS.values() if tool_name in parser.tool_kinds), Parser)
