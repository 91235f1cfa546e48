"""A repository of the user's own, apart from `site.work`."""

import subprocess


def repository(site, name):
    (path := site.root / name / "src").mkdir(parents=True)
    (path / "code.py").write_text("")
    script = "git init -q -b main && git add . && git -c user.name=T -c user.email=t@t commit -qm 1"
    subprocess.run(script, shell=True, cwd=path.parent, env=site.env, check=True)
    return path.parent
