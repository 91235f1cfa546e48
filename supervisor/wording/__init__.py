"""What every screen says, in words that the terminal, the console and Slack share.

Commands import these at every start, so they need only the standard library.
"""
