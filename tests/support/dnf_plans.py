"""For each list of names on standard input, print the files that `dnf install` would take.

The system's Python runs this, with a scratch root and a repository as its arguments.
"""

import json
import sys

import dnf

root, repository = sys.argv[1:]
base = dnf.Base()
base.conf.installroot, base.conf.cachedir, base.conf.persistdir = root, root, root
base.conf.substitutions["releasever"] = "1"
base.repos.add_new_repo("set", base.conf, baseurl=[f"file://{repository}"])
base.fill_sack(load_system_repo=False)


def plan(names):
    base.reset(goal=True)
    try:
        for name in names:
            base.install(name)
        base.resolve()
    except dnf.exceptions.Error:
        return None
    return [package.location for package in base.transaction.install_set]


json.dump(list(map(plan, json.load(sys.stdin))), sys.stdout)
