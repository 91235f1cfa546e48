"""Work that starts by itself at set times. docs/schedules.md is the manual."""
