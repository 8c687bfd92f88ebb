import ctypes
import multiprocessing
import os
import threading
from pathlib import Path

import pytest

from csb_protocol import Node, NotAdmittedError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

forking = multiprocessing.get_context("fork")


def in_child(work):
    """Starts `work` in a forked process, and returns a function that waits for its result."""
    ours, theirs = forking.Pipe()
    child = forking.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()

    def result():
        try:
            return ours.recv()
        finally:
            child.join()

    return result


def open_files(folder):
    links = [it for it in Path("/proc/self/fd").iterdir() if it.exists()]
    return [str(it.resolve()) for it in links if folder in it.resolve().parents]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="it needs /proc")
def test_a_child_inherits_no_file_of_a_home(world):
    world.records()
    assert open_files(world.folder)
    assert in_child(lambda: open_files(world.folder))() == []


def test_children_share_the_budget(world):
    @world.guard.tool
    def refund(order, amount):
        return amount

    def spend():
        spent = 0
        try:
            while True:
                spent += refund("a", 100)
        except NotAdmittedError as error:
            assert error.verdict.code == "over_budget"
        return spent

    first = refund("a", 100)
    children = [in_child(spend) for _ in range(3)]
    assert first + spend() + sum(result() for result in children) == 2000
    assert world.kinds().count("completed") == 20
    world.shop.verify_ledger()


def test_a_childs_commits_outlast_the_parents_closing(world):
    """With inherited lock tables, the parent would delete the log that the child is writing."""
    ours, theirs = forking.Pipe()

    def work():
        before = world.shop.admit(world.message()).instruction_id
        theirs.send(None)
        theirs.recv()
        return [before, world.shop.admit(world.message()).instruction_id]

    assert world.shop.admit(world.message())
    result = in_child(work)
    ours.recv()
    assert world.shop.admit(world.message())
    world.shop.close()
    ours.send(None)
    ids = result()
    with Node.open(world.folder / "shop") as shop:
        assert all(shop.recheck(it) for it in ids)
        shop.verify_ledger()


def test_forking_while_threads_admit(world):
    is_over, statuses = threading.Event(), []

    def admit():
        statuses.append(world.shop.admit(world.message()).status)
        return statuses[-1]

    def keep_admitting():
        while admit() and not is_over.is_set():
            Node.open(world.folder / "owner")

    threads = [threading.Thread(target=keep_admitting) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        from_children = [in_child(admit)() for _ in range(5)]
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    assert world.kinds() == statuses + from_children == ["admitted"] * (len(statuses) + 5)


def test_parent_and_child_both_follow_again(world, registry):
    world.owner.follow(registry)
    world.shop.follow(registry)
    ours, theirs = forking.Pipe()
    result = in_child(lambda: theirs.recv() and world.shop.admit(world.message()).code)
    assert world.shop.admit(world.message())
    # The parent's shop stops here, so only a follower in the child can bring the revocation.
    world.shop.close()
    world.owner.revoke(world.docs)
    world.owner.sync()
    ours.send(True)
    assert result() == "revoked"


def test_a_node_in_memory_stays_with_the_parent():
    node = Node.in_memory("did:csb:acme:agent:shop")

    def work():
        with pytest.raises(UsageError, match="Give the node a home"):
            node.admit(b"{}")
        node.close()
        return Node.in_memory(node.did).admit(b"{}").status

    assert in_child(work)() == node.admit(b"{}").status == "refused"


def test_a_fork_without_the_hooks_leaves_the_child_no_node(world):
    body = world.message()
    child = ctypes.PyDLL(None).fork()
    if child == 0:
        refused = 0
        try:
            for call in (lambda: world.shop.admit(body), lambda: Node.open(world.folder / "shop")):
                try:
                    call()
                except UsageError:
                    refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert world.shop.admit(body)
