"""A surface is a tree of names, as nested dicts. A later version may only add to it.

A name that callers must supply has the child `REQUIRED`.
"""

REQUIRED = "(required)"


def required_if(is_required):
    return {REQUIRED: {}} if is_required else {}


def leaves(names):
    return {str(name): {} for name in names}


def merge(into, more):
    for name, children in more.items():
        merge(into.setdefault(name, {}), children)
    return into


def breaks(released, today, path=()):
    """Each way in which a program that was written against `released` could fail today."""
    for name, children in released.items():
        if name in today:
            yield from breaks(children, today[name], (*path, name))
        elif name != REQUIRED:
            yield f"{' > '.join((*path, name))} is gone"
    for name, children in today.items():
        if REQUIRED in children and REQUIRED not in released.get(name, {}):
            yield f"{' > '.join((*path, name))} is now required"
