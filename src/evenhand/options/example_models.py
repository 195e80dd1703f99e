"""The hosted models that examples name. Hints and help take them from here, and a test holds the docs to them."""

SMALL = "openai/gpt-6-luna"
LARGE = "openai/gpt-6.1-terra"
CLAUDE = "anthropic/claude-sonnet-5-6"
GEMINI = "gemini/gemini-3.8-flash"
DEEPSEEK = "deepseek/deepseek-flash"
OPENROUTER = "openrouter/anthropic/claude-sonnet-5.6"
EMBEDDING = "openai/text-embedding-3-small"

ALL = (SMALL, LARGE, CLAUDE, GEMINI, DEEPSEEK, OPENROUTER, EMBEDDING)
