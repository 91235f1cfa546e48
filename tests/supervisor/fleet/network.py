"""Machines that are network namespaces, on a switch in a namespace of its own."""

import os
import shutil
import subprocess

from tests.support.needs import need

IP = shutil.which("ip", path=f"{os.defpath}:/usr/sbin:/sbin")
NOBODY = "02:00:00:00:00:99"  # No machine has this hardware address.


class Network:
    def __init__(self):
        need(IP and os.geteuid() == 0, "root, and ip from iproute2")
        self._prefix, self.addresses = f"lw{os.getpid()}-", {}
        self._made = []
        self._add_namespace("switch")
        self._ip("switch", "link add bridge type bridge")
        self._ip("switch", "link set bridge up")

    def add(self, name):
        self.addresses[name] = address = f"10.18.0.{len(self.addresses) + 1}"
        self._add_namespace(name)
        self._ip(
            "switch", f"link add to-{name} type veth peer name eth0 netns {self._prefix}{name}"
        )
        self._ip("switch", f"link set to-{name} master bridge up")
        for command in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            self._ip(name, command)
        return address

    def inside(self, name):
        """A command that follows these words runs on that machine, under the same pid."""
        return (IP, "netns", "exec", self._prefix + name)

    def unplug(self, name):
        """Packets are dropped in silence. It returns the way to mend that."""
        self._ip("switch", f"link set to-{name} nomaster")
        return lambda: self._ip("switch", f"link set to-{name} master bridge")

    def cut(self, sender, receiver):
        """This holds in one direction, and between these two alone."""
        neighbour = f"{self.addresses[receiver]} dev eth0"
        self._ip(sender, f"neighbour replace {neighbour} lladdr {NOBODY} nud permanent")
        return lambda: self._ip(sender, f"neighbour delete {neighbour}")

    def close(self):
        for name in self._made:
            subprocess.run([IP, "netns", "delete", name], check=True)

    def _add_namespace(self, name):
        subprocess.run([IP, "netns", "add", self._prefix + name], check=True)
        self._made.append(self._prefix + name)

    def _ip(self, name, command):
        subprocess.run([IP, "-n", self._prefix + name, *command.split()], check=True)
