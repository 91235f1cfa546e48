"""A model of the work, on real git: seeded stories of an agent, a user and a real daemon.

The daemon is a black box behind its HTTP API, and nothing here imports longwatch. So the same
stories run against a release. `python -m tests.work_model --help` says how to run them.

    marks.py       every write leaves a unique mark, by which its bytes can be followed
    world.py       the repository, the daemon, their two disks, and what the model knows
    people.py      what the agent and the user do
    operations.py  what longwatch is asked to do
    troubles.py    kills, full disks and the user's git, between any two of the daemon's git calls
    oracle.py      what must hold afterwards
    story.py       draws the steps
"""
