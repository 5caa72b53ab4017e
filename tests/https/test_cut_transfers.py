"""Transfers that the end of a process cuts, over both transports."""

import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
from door import MB, double, noise, same
from harness import PYTHON_ENVIRONMENT, wait_for
from proxy import DOWN, UP

SIZE = 16 * MB
FRAME = 2**20

slow = partial(pytest.param, marks=pytest.mark.slow_https)


class App:
    """An app with a state folder, whose link can be stopped at a given byte."""

    def __init__(self, door, transport, name="a", factor=2):
        self._door = door
        self._factor = factor
        self.link = door.meter(transport)
        self.credentials = door.enroll(name, via=self.link.server)
        self.state = door.site.folder / f"state of {name}"

    def start(self):
        arguments = [Path(__file__).with_name("scaling_app.py"), self.credentials, self.state]
        self.process = self._door.site.start(
            *arguments, self._factor, program=sys.executable, env=PYTHON_ENVIRONMENT
        )

    def run_until(self, direction, size):
        """Returns once `size` more bytes have moved, and all their whole frames are taken."""
        stop = self.link.moved[direction] + size
        self.link.hold = lambda way: way == direction and self.link.moved[way] >= stop
        self.start()
        wait_for(lambda: self.link.hold(direction) or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.log()
        wait_for(lambda: self.taken(direction) > size - FRAME - 100_000)

    def taken(self, direction):
        if direction == DOWN:
            done = [int(n) for n in re.findall(r"download (\d+)\n", self.process.log())]
            return done[-1] - done[0] + min(done[0], FRAME) if done else 0
        marks = [path.read_bytes() for path in bookmarks(self._door)]
        return min((int.from_bytes(mark[40:48], "little") for mark in marks), default=0)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.mend_link()

    def mend_link(self):
        """What the link was holding is lost."""
        self.link.cut()
        self.link.hold = lambda way: False
        self.link.moved = {UP: 0, DOWN: 0}

    def finish(self):
        assert self.process.wait(120) == 0, self.process.log()

    def client(self, state=None):
        return self._door.client_of(self.credentials, state_dir=state or self.state)

    def fetch(self, state=None):
        with self.client(state) as client:
            return client.next_task(timeout=60).fetch(timeout=60)


def bookmarks(door):
    return sorted(door.site.folder.glob("state/epoch-*/.*.bookmark"))


def assert_little_moved(app, direction, size=SIZE):
    share = app.link.moved[direction] / size
    print(f"{share:.1%} moved after the cut")
    assert share < 0.3


@pytest.mark.parametrize("direction", [DOWN, UP])
def test_a_transfer_goes_on_after_the_app_is_killed(site, open_door, transport, direction):
    door = open_door({"w": noise(SIZE)}, job={"rounds": 1})
    app = App(door, transport)
    app.run_until(direction, 0.8 * SIZE)
    app.kill()
    with app.client() as client:
        if direction == DOWN:
            assert 0.15 * SIZE < client.next_task(timeout=60).download_bytes < 0.3 * SIZE
    with app.client() as client:
        if direction == DOWN:
            assert double(client).accepted
        assert client.next_task(timeout=60) is None
    assert same(site.model_after(1)["w"], door.model["w"] * 2)
    assert_little_moved(app, direction)


@pytest.mark.parametrize("direction", [DOWN, UP])
@pytest.mark.parametrize("end", [signal.SIGKILL, slow(signal.SIGTERM)], ids=["killed", "stopped"])
def test_a_transfer_goes_on_after_the_server_has_ended(site, open_door, transport, direction, end):
    door = open_door({"w": noise(SIZE)})
    app = App(door, transport)
    app.run_until(direction, 0.8 * SIZE)
    door.server.send_signal(end)
    door.server.wait(60)
    app.mend_link()
    door.serve()
    app.finish()
    assert same(site.model_after(1)["w"], door.model["w"] * 2)
    assert_little_moved(app, direction)


@pytest.mark.parametrize("shares", [slow([0.8]), [0.4, 0.45]], ids=["once", "twice"])
def test_a_download_of_a_frozen_tensor_goes_on_after_kills(open_door, transport, shares):
    model = {"a": noise(MB, 1), "base": noise(SIZE - 2 * MB, 2), "w": noise(MB, 3)}
    door = open_door(model, layer=[{"match": "base", "role": "frozen"}])
    app = App(door, transport)
    for share in shares:
        app.run_until(DOWN, share * SIZE)
        app.kill()
    weights = app.fetch()
    assert all(same(weights[name], values) for name, values in model.items())
    assert_little_moved(app, DOWN)


@pytest.mark.parametrize("restarts", [True, False], ids=["app restarts", "no state folder"])
def test_a_frozen_tensor_goes_on_in_a_later_round(site, open_door, transport, restarts):
    model = {"a": noise(2 * MB, 1), "base": noise(SIZE - 2 * MB, 2), "w": noise(8000, 3)}
    frozen = [{"match": name, "role": "frozen"} for name in ("a", "base")]
    door = open_door(model, layer=frozen, selection={"extra_clients": 1})
    link = door.meter(transport)
    credentials = door.enroll("slow", via=link.server)
    steps = []

    def stop_after_40_percent(progress):
        steps.append(progress.bytes_done)
        if steps[-1] - steps[0] > 0.4 * SIZE - FRAME:
            raise InterruptedError

    def start():
        state = site.folder / "app" if restarts else None
        return door.client_of(credentials, state_dir=state, progress=stop_after_40_percent)

    client, other = start(), door.client("other")
    for number in (1, 2):
        with pytest.raises(InterruptedError):
            client.next_task(timeout=60).fetch(timeout=60)
        if restarts:
            client.close()
            client = start()
        steps.clear()
        assert double(other).accepted
        site.round(number)
    task = client.next_task(timeout=60)
    assert task.download_bytes < 0.3 * SIZE or not restarts
    weights = task.fetch(timeout=60)
    assert 0 < steps[-1] < 0.3 * SIZE
    assert all(same(weights[name], model[name]) for name in ("a", "base"))
    assert same(weights["w"], model["w"] * 4)


@pytest.mark.parametrize("shares", [slow([0.8]), [0.4, 0.48]], ids=["once", "twice"])
def test_a_download_of_patches_goes_on_after_kills(site, open_door, transport, shares):
    size = 12 * MB  # Of a patch, which has half the model's bytes.
    door = open_door({"w": noise(2 * size) / 64}, compression={"patch": "fp16"})
    app = App(door, transport)
    with app.client() as client:
        assert double(client).accepted
    site.round(1)
    app.mend_link()
    undisturbed = app.fetch(shutil.copytree(app.state, site.folder / "copy"))
    assert app.link.moved[DOWN] == pytest.approx(size, rel=0.05)
    for share in shares:
        app.run_until(DOWN, share * size)
        app.kill()
    assert same(app.fetch()["w"], undisturbed["w"])
    assert_little_moved(app, DOWN, size)


def flip(at):
    def damage(content):
        place = int(len(content) * at)
        return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]

    return damage


def cut_short(content):
    return content[: len(content) // 2]


def test_a_damaged_download_file_costs_only_bytes(site, open_door, transport):
    door = open_door({"w": noise(5 * MB)})
    app = App(door, transport)
    app.run_until(DOWN, 4 * MB)
    app.kill()
    damages = [flip(0), flip(0.00002), flip(0.5), flip(0.999), cut_short, lambda content: b""]
    damages += [lambda content: content + content, lambda content: content + bytes(4096)]
    for number, damage in enumerate(damages):
        state = shutil.copytree(app.state, site.folder / f"copy {number}")
        (file,) = state.glob("job-*/download")
        file.write_bytes(damage(file.read_bytes()))
        assert same(app.fetch(state)["w"], door.model["w"]), number
        assert not file.exists()


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        pytest.param(".draft", flip(0.5), id="a bit of the draft"),
        slow(".draft", cut_short, id="half of the draft"),
        pytest.param(".bookmark", flip(0.73), id="the bookmark's count"),
        slow(".bookmark", cut_short, id="half a bookmark"),
    ],
)
def test_a_damaged_upload_on_the_server_is_sent_again(site, open_door, transport, suffix, damage):
    door = open_door({"w": noise(4 * MB)})
    app = App(door, transport)
    app.run_until(UP, 3 * MB)
    door.kill()
    (file,) = (bookmark.with_suffix(suffix) for bookmark in bookmarks(door))
    file.write_bytes(damage(file.read_bytes()))
    app.mend_link()
    door.serve()
    app.finish()
    assert same(site.model_after(1)["w"], door.model["w"] * 2)


@pytest.mark.parametrize("transport", [slow("grpc"), "https"])
def test_another_updates_sound_records_in_a_draft_are_not_taken(site, open_door, transport):
    """A power cut can leave them in a spare file that was being written over."""
    door = open_door({"w": noise(4 * MB)}, job={"clients_per_round": 2})
    apps = [App(door, transport, "a", factor=2), App(door, transport, "b", factor=4)]
    for app in apps:
        app.run_until(UP, 3 * MB)
    wait_for(lambda: len(bookmarks(door)) == 2 and apps[1].taken(UP) > MB)
    door.kill()
    drafts = [bookmark.with_suffix(".draft") for bookmark in bookmarks(door)]
    shorter, longer = sorted(drafts, key=lambda draft: draft.stat().st_size)
    shutil.copy(longer, shorter)
    for app in apps:
        app.mend_link()
    door.serve()
    for app in apps:
        app.finish()
    assert same(site.model_after(1)["w"], door.model["w"] * 3)


@pytest.mark.parametrize("restarts", [False, True], ids=["in one run", "after a restart"])
def test_nothing_of_an_unfinished_upload_outlasts_its_round(site, open_door, transport, restarts):
    door = open_door({"w": noise(4 * MB)}, selection={"extra_clients": 1})
    app = App(door, transport, factor=5)
    app.run_until(UP, 3 * MB)
    app.kill()
    if restarts:
        door.kill()
        door.serve()
    (bookmark,) = bookmarks(door)
    assert double(door.client("b")).accepted
    assert same(site.model_after(1)["w"], door.model["w"] * 2)
    wait_for(lambda: not bookmarks(door) and not bookmark.with_suffix(".draft").exists(), 30)
