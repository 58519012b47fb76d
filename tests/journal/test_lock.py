import os
import shutil
import subprocess
import sys

import pytest

from nodemanager.journal import lock
from nodemanager.model.errors import NodeManagerError

HOLDER = """
import os, pathlib, sys
from nodemanager.journal import lock
lock(pathlib.Path(sys.argv[1]))
if os.fork():
    print("held", flush=True)
sys.stdin.read()
"""


def start_holder(state_dir):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", HOLDER, state_dir], text=True, **pipes)


def test_the_holder_is_named_and_its_child_does_not_keep_the_lock(tmp_path):
    with start_holder(tmp_path / "new") as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(NodeManagerError, match=rf"pid {holder.pid}\b"):
            lock(tmp_path / "new")
        holder.kill()
        holder.wait()
        lock(tmp_path / "new").release()


def test_a_second_try_in_the_same_process_fails_and_loosens_nothing(tmp_path):
    with lock(tmp_path):
        with pytest.raises(NodeManagerError, match=f"pid {os.getpid()}"):
            lock(tmp_path)
        assert f"pid {os.getpid()}" in start_holder(tmp_path).communicate()[1]
    assert start_holder(tmp_path).communicate()[0] == "held\n"


def test_an_unusable_directory_names_the_key_to_set(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NodeManagerError, match="set `state_dir`"):
        lock(tmp_path / "file" / "state")


def replace_folder(state_dir):
    state_dir.rename(state_dir.with_name("old"))
    shutil.copytree(state_dir.with_name("old"), state_dir)


@pytest.mark.parametrize("act", [shutil.rmtree, replace_folder, lambda folder: (folder / "lock").unlink()])
def test_a_lock_is_lost_with_its_file(tmp_path, act):
    with lock(tmp_path / "state") as held:
        assert not held.is_lost()
        act(tmp_path / "state")
        assert held.is_lost()


def test_a_lock_is_lost_when_a_link_to_its_folder_leads_elsewhere(tmp_path):
    link = tmp_path / "state"
    link.symlink_to(tmp_path)
    with lock(link) as held:
        assert not held.is_lost()
        link.unlink()
        link.mkdir()
        assert held.is_lost()
