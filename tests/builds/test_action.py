"""The action on real builds: under act, and step by step."""

import html
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from tests.project import CPU, FP32, NPU
from tests.workflow_tools import ACTION, commands_in, copy_of_checkout, run_step, tool

# Stand-ins for actions/cache, which cannot be fetched offline. They keep paths relative to the
# cache folder, so an entry can be restored elsewhere.
_STAND_INS = {
    "save": """
        cd "$PTEBUILD_CACHE_DIR"
        xargs -d '\\n' realpath -s --relative-to=. <<<"$PATHS" | tar -cf "$STORE/$KEY" -T -
    """,
    "restore": """
        key=$(ls -t "$STORE" | grep -m1 "^$PREFIX") || exit 0
        tar -xf "$STORE/$key" -C "$PTEBUILD_CACHE_DIR"
        echo "cache-matched-key=$key" >>"$GITHUB_OUTPUT"
    """,
}


def write_stand_ins(folder):
    given = {"PATHS": "path", "KEY": "key", "PREFIX": "restore-keys"}
    for name, script in _STAND_INS.items():
        step = {"id": "it", "shell": "bash", "run": script}
        step["env"] = {variable: f"${{{{ inputs.{it} }}}}" for variable, it in given.items()}
        action = {
            "name": name,
            "inputs": {it: {"description": it} for it in given.values()},
            "outputs": {
                "cache-matched-key": {"value": "${{ steps.it.outputs.cache-matched-key }}"}
            },
            "runs": {"using": "composite", "steps": [step]},
        }
        (folder / name).mkdir(parents=True)
        (folder / name / "action.yml").write_text(yaml.safe_dump(action))
    return folder


def run_act(workspace, steps, cache_action, *options, **variables):
    """In host mode, with the action checked out at .ptebuild as the reusable workflow has it."""
    scratch = workspace.parent
    if not (workspace / ".ptebuild").exists():
        copy_of_checkout(workspace / ".ptebuild")
    workflow = {"on": "push", "jobs": {"build": {"runs-on": "host", "steps": steps}}}
    (scratch / "workflow.yml").write_text(yaml.safe_dump(workflow))
    (pin,) = {it["uses"].partition("@")[2] for it in ACTION["runs"]["steps"] if "uses" in it}
    settings = [
        f"--workflows={scratch / 'workflow.yml'}",
        "--platform=host=-self-hosted",
        f"--local-repository=actions/cache@{pin}={cache_action}",
        f"--action-cache-path={scratch / 'act'}",
        "--cache-server-addr=127.0.0.1",
        "--artifact-server-addr=127.0.0.1",
        "--container-daemon-socket=-",
        "--secret=GITHUB_TOKEN=",  # or act asks `gh` for the user's
    ]
    inherited = {
        name: it for name, it in os.environ.items() if not name.startswith(("GITHUB_", "RUNNER_"))
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [tool("act"), *settings, *options],
        cwd=workspace,
        env=inherited | {"ACT_DISABLE_VERSION_CHECK": "1", "PATH": path} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def with_own_downloads(project):
    """The action trims that folder, which must not happen to the user's."""
    for part in ("downloads", "hashes"):
        (project.cache / part).unlink()
    return project


@pytest.fixture
def served_data(tmp_path):
    """An archive's URL, and the requests for it."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            requests.append(self.path)

    (tmp_path / "served").mkdir()
    with tarfile.open(tmp_path / "served/data.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("note.txt"), io.BytesIO())
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/data.tar", requests
        server.shutdown()


@pytest.mark.slow
def test_under_act_a_second_machine_downloads_runs_and_stores_nothing(
    new_project, served_data, tmp_path
):
    url, requests = served_data
    first, second = (with_own_downloads(new_project(tmp_path / it)) for it in ("a", "b c"))
    recipe = first.recipe(data={"source": {"url": url}}, targets={"float": FP32, "cpu": CPU})
    recipe.write_text(recipe.read_text() + "name: small\n")
    first.run("lock", recipe.rename(first.folder / "my net.yaml"))
    shutil.rmtree(first.cache / "downloads")
    requests.clear()

    steps = [{"uses": "actions/checkout@v0"}]  # act copies the folder instead
    for name, project in (("first", first), ("second", second)):
        inputs = {"recipes": "my net.yaml", "targets": "float", "executor": "native"}
        cache = f'echo "PTEBUILD_CACHE_DIR={project.cache}" >>"$GITHUB_ENV"'
        keep = f'cp -r "$FOLDER" "{project.folder}/dist"; echo "$MANIFESTS" >"{tmp_path}/{name}"'
        outputs = {
            it.upper(): f"${{{{ steps.{name}.outputs.{it} }}}}" for it in ("folder", "manifests")
        }
        steps += [
            {"run": cache},
            {"id": name, "uses": "./.ptebuild", "with": inputs | {"out": f"-{name} out"}},
            {"run": f'ptebuild verify "$FOLDER/small"; {keep}', "env": outputs},
        ]
    (store := tmp_path / "store").mkdir()
    stand_ins = write_stand_ins(tmp_path / "stand-ins")
    log = run_act(first.folder, steps, stand_ins, "--no-cache-server", STORE=str(store))

    assert "lower" in first.stages_run() and second.stages_run() == []
    assert list(first.hashes()) == ["float"] and second.hashes() == first.hashes()
    (manifest,) = json.loads((tmp_path / "second").read_text())
    assert manifest.endswith("/-second out/small/manifest.json")
    assert requests == ["/data.tar"] and len(list((second.cache / "downloads").iterdir())) == 1
    assert sorted(it.name.split("-")[1] for it in store.iterdir()) == ["downloads", "stages"]
    assert log.count("Success - Main Store") == 2


@pytest.mark.slow
def test_with_only_what_the_action_caches_a_build_elsewhere_lowers_nothing(
    warm, new_project, tmp_path
):
    inputs = {"recipes": "small.yaml"}
    (stale := with_own_downloads(warm).cache / "stages/stale").mkdir()
    for folder in stale.parent.iterdir():
        os.utime(folder, (1, 1))
    plan = run_step(warm, "plan", inputs)
    run_step(warm, "build", inputs)
    assert run_step(warm, "finish", inputs)["stages-key"] and not stale.exists()

    other = with_own_downloads(new_project(tmp_path / "other machine"))
    shutil.copytree(warm.folder, other.folder, dirs_exist_ok=True)
    shutil.rmtree(other.folder / "dist")
    stages = Path(plan["stages-path"])
    shutil.copytree(stages, other.cache / stages.relative_to(warm.cache))
    assert run_step(other, "plan", inputs)["stages-prefix"] == plan["stages-prefix"]
    run_step(other, "build", inputs)
    assert other.stages_run() == [] and other.hashes() == warm.hashes()


def test_a_failed_gate_is_annotated_on_its_line_and_summarized(warm, tmp_path):
    targets = {"npu": NPU, "cpu": CPU | {"gates": {"max_size": "1B"}}, "float": FP32}
    line = warm.recipe(targets=targets).read_text().splitlines().index("      max_size: 1B") + 1
    summary = tmp_path / "summary"
    runner = {"GITHUB_WORKSPACE": str(warm.folder), "GITHUB_STEP_SUMMARY": str(summary)}
    log = run_step(warm, "build", {"recipes": "small.yaml"}, status=4, **runner)["log"]
    assert [it[:2] for it in commands_in(log)] == [
        ("group", ""),
        ("endgroup", ""),
        ("error", f"file=small.yaml,line={line}"),
    ]
    page = html.unescape(summary.read_text())
    assert all(it in page for it in ("small: failed", "small-float.pte", "gate-failed", "max_size"))
