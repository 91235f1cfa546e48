"""The environment variables that claude reads."""

from ..base import Variables

VARIABLES = Variables(
    settings=(
        # Where things are
        *("CLAUDE_CONFIG_DIR", "ANTHROPIC_CONFIG_DIR"),
        # The network
        *("CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"),
        # Which API and model
        *("CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*", "CLAUDE_CODE_DISABLE_*"),
        *("CLAUDE_CODE_ENABLE_*", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_*MODEL"),
        *("ANTHROPIC_*MODEL", "ANTHROPIC_*BASE_URL"),
        *("ANTHROPIC_PROFILE", "ANTHROPIC_ORGANIZATION_ID", "ANTHROPIC_*WORKSPACE_ID"),
        *("ANTHROPIC_IDENTITY_TOKEN_FILE", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_*REGION*"),
        *("API_TIMEOUT_MS", "MAX_THINKING_TOKENS", "DISABLE_PROMPT_CACHING*"),
        *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"),
        # Its tools
        *("BASH_*_TIMEOUT_MS", "BASH_MAX_OUTPUT_LENGTH", "USE_BUILTIN_RIPGREP", "IS_SANDBOX"),
        *("MCP_TIMEOUT", "MCP_TOOL_TIMEOUT", "MAX_MCP_OUTPUT_TOKENS"),
        # Which cloud account
        *("ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_GOOGLE_CLOUD_PROJECT"),
        *("VERTEX_REGION_*", "CLOUD_ML_REGION"),
    ),
    prefixes=("ANTHROPIC_", "CLAUDE_"),
    # A claude sets this in its shell. A daemon started there would make its own feel nested.
    private=("CLAUDECODE",),
)
