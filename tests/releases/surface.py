"""A surface is a tree of names, as nested dicts. A later version keeps those that the docs showed.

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


def breaks(released, today, is_shown=lambda path: True, path=()):
    """Each way in which a program that uses what `is_shown` of `released` could fail today."""
    for name, children in released.items():
        if not is_shown((*path, name)):
            continue
        if name in today:
            yield from breaks(children, today[name], is_shown, (*path, name))
        elif name != REQUIRED:
            yield f"{' > '.join((*path, name))} is gone"
    for name, children in today.items():
        if REQUIRED in children and REQUIRED not in released.get(name, {}):
            yield f"{' > '.join((*path, name))} is now required"
