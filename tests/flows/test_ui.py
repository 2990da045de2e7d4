"""The web app in Chromium, on what the real flows made."""

import os
import re

import httpx
import pytest

from perdure.components.creation import init_workspace
from perdure.components.registry import Registry
from perdure.components.workspace import Workspace
from tests.flows.browser import browsing, pictures, serving
from tests.helpers import TINY, editing_index, perdure, perdure_json

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)>{{7*7}}"


def test_from_the_runs_to_a_missed_object_to_the_registry(
    workspace, run, audited, audit_log, tmp_path
):
    with editing_index(workspace.parent / "rooms") as index:
        index["classes"] = {
            key: f"{name}</script>{HOSTILE}" for key, name in index["classes"].items() if key == 1
        } | {key: name for key, name in index["classes"].items() if key != 1}
        index["scenes"]["val'<b>&#?"] = index["scenes"].pop("val000")
    perdure("retrain", "train.steps=30", cwd=workspace, status=3)
    registry = Registry(Workspace(workspace))
    weak = registry.get("2").run
    registry.tracker.client.update_run(weak.id, name=HOSTILE)
    with serving(workspace, env=audited) as url, browsing() as page:
        page.goto(url)
        page.wait_for_selector(".js-plotly-plot")
        assert re.search(
            r"Version 1.*Nothing is running.*passed.*Nothing is scheduled",
            page.inner_text("main"),
            re.S,
        )
        job = registry.tracker.start("a job", {"kind": "retrain"}, registry.get("1").bundle().card)
        job.log_curve([(20, {"loss": 1.5})])
        page.wait_for_selector("text=step 20 of 400, loss 1.500")
        job.end("FAILED", "It ran out of memory.")
        page.goto(f"{url}/compare?run={job.id}")
        assert "It ran out of memory. Run the same command again" in " ".join(
            page.inner_text("main").split()
        )

        page.goto(f"{url}/runs?status=FINISHED&sort=t_map")
        assert page.locator("tbody th").all_inner_texts()[0] == HOSTILE
        for box in page.get_by_role("checkbox").all():
            box.press("Space")
        page.get_by_role("button", name="Compare").press("Enter")
        page.locator(".js-plotly-plot").nth(4).wait_for()
        assert page.inner_text("h1") == "Version 2 against version 1"
        assert page.locator("#settings tbody tr").all_inner_texts() == ["train.steps\t400\t30"]
        gain = run("runs", 1, 2, cwd=workspace)["gains"][0]["t_map"]
        assert (
            f"▼ {gain['gain']:+.3f} {gain['low']:+.3f} to {gain['high']:+.3f}"
            in page.inner_text("tbody tr")
        )
        assert (HOSTILE in page.inner_text("main"), page.locator("main img").count()) == (True, 0)
        with page.expect_download() as download:
            page.click("text=Save as HTML")
        download.value.save_as(tmp_path / "saved.html")

        page.click("text=See where")
        gains = [float(row.split()[-1]) for row in page.locator("tbody tr").all_inner_texts()]
        assert (len(gains), gains) == (6, sorted(gains))
        page.click("text=val'<b>&#?")
        before = pictures(page)
        assert len(set(before)) == 3
        for act in (
            lambda: page.locator("canvas").first.press("ArrowLeft"),
            lambda: page.locator("[name=scan]").press("Home"),
            lambda: page.select_option("[name=colour]", "RGB"),
            lambda: page.select_option("[name=change]", "static"),
        ):
            act()
            assert not set(before) & set(before := pictures(page))
        page.select_option("[name=colour]", "error")
        page.locator(".details button").first.press("Enter")
        assert re.search(
            r"identity switch.*version 2: . .*IoU by scan", page.inner_text(".legend"), re.S
        )
        page.reload()
        pictures(page)
        assert (page.input_value("[name=colour]"), page.locator("tr.chosen").count()) == (
            "error",
            1,
        )
        page.locator("tr.chosen").click()
        canvas, spots = (
            page.locator("canvas").first,
            [(x, y) for x in range(120, 330, 30) for y in (180, 220, 260)],
        )
        assert any(
            canvas.click(position={"x": x, "y": y}) or page.locator("tr.chosen").count()
            for x, y in spots
        )

        for force, champion in ((False, 1), (True, 2)):
            page.goto(f"{url}/registry/2")
            page.click("text=Promote…")
            page.set_checked("[name=force]", force)
            page.fill("[name=reason]", HOSTILE)
            page.click("button.primary")
            page.wait_for_url(f"{url}/registry/2")
            assert ("not above zero" in page.inner_text("main"), registry.champion().number) == (
                True,
                champion,
            )
        page.goto(f"{url}/registry")
        page.click("text=Roll back to version 1")
        page.click("button.primary")
        page.wait_for_url(f"{url}/registry/1")
        events = [(e.action, e.champion, e.via) for e in registry.history()[-3:]]
        assert events == [("refuse", 1, "ui"), ("force", 2, "ui"), ("rollback", 1, "ui")]

        page.context.set_offline(True)
        page.goto((tmp_path / "saved.html").as_uri())
        assert len(set(pictures(page))) == 3
        page.goto((weak.artifacts / "report.html").local.as_uri())
        page.locator(".js-plotly-plot").nth(4).wait_for()
    assert set(audit_log.read_text().split()) == {"127.0.0.1"}


def test_detection_goes_through_the_same_flows_and_pages(clips, audited, run, tmp_path):
    small = ("model.width=32", "train.frames=4", "train.steps=12", "gate.floor=0")
    assert run("init", "ws", "--data", clips / "train.json", *small)["preset"] == "small"
    root = tmp_path / "ws"
    result = perdure_json("retrain", cwd=root, env=audited)
    assert (result["promoted"], result["metrics"]["true_var_v"] > 0) == (True, True)
    assert (
        run("evaluate", clips, "--model", "champion", cwd=root)["var_v"]
        == result["metrics"]["var_v"]
    )
    (root / "grid.yaml").write_text("grid: {model.method: [kalman, lifted]}\nseeds: [0]")
    grid = perdure_json("ablate", "grid.yaml", "--promote", cwd=root, env=audited, status=(0, 3))
    assert "steady" in [check["name"] for check in grid["gate"]["verdict"]["checks"]]
    with serving(root) as url, browsing() as page:
        page.goto(f"{url}/ablations")
        page.click("tbody a")
        page.wait_for_selector(".js-plotly-plot")
        page.locator("tbody tr", has_text="lifted").first.locator("a").first.click()
        assert page.url.endswith(grid["trials"][1]["run_id"])
        page.get_by_role("link", name="Clips", exact=True).click()
        page.click("tbody a")
        before = pictures(page)
        assert (len(set(before)), "Var_v" in page.inner_text(".details")) == (3, True)
        page.locator("[name=frame]").press("Home")
        assert not set(before) & set(pictures(page))
        page.goto((root / "reports/ablations/grid/report.html").as_uri())
        page.wait_for_selector(".js-plotly-plot")


def test_a_prediction_as_one_file_and_as_a_recording(exported, rooms, run, tmp_path):
    run(
        "predict",
        *sorted(rooms.glob("val000/*.ply")),
        "--model",
        exported,
        "--out",
        "out",
        "--rerun",
    )
    assert (tmp_path / "out" / "recording.rrd").stat().st_size > 50_000
    run("report", "out", "--out", "result.html")
    with browsing() as page:
        page.goto((tmp_path / "result.html").as_uri())
        assert len(pictures(page)[0]) > 20_000
        assert "static" in page.inner_text(".details")


def test_other_sites_and_other_files_are_out_of_reach(workspace):
    with (
        serving(workspace) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=200) as client,
    ):
        promote, form = "/registry/1/promote", {"force": "on", "reason": "why", "champion": "1"}
        key = re.search('name="key" value="(.*?)"', client.get(promote).text)[1]
        for data, headers, status in (
            (form, {}, 403),
            (form | {"key": key}, {"sec-fetch-site": "cross-site"}, 403),
            (form | {"key": key}, {"host": "rebound.example"}, 403),
            (form | {"key": key, "champion": "7"}, {}, 400),
            (form | {"key": key}, {}, 303),
        ):
            assert client.post(promote, data=data, headers=headers).status_code == status
        assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
        for path in (
            "/static/..%2Fpages.py",
            "/view?item=../params.yaml",
            "/compare?run=../../..",
            "/ablations/1' OR '1'='1",
        ):
            assert client.get(path).status_code in (400, 404)
        started = client.post("/tools/mlflow?run=1", data={"key": key})
        run_id = started.headers["location"].rpartition("/")[2]
        mlflow = started.headers["location"].partition("/#")[0]
        assert (
            client.get(f"{mlflow}/api/2.0/mlflow/runs/get?run_id={run_id}").json()["run"]["info"][
                "status"
            ]
            == "FINISHED"
        )
        prefect = re.search(
            r'href="(http://\S+)">Open', client.post("/tools/prefect", data={"key": key}).text
        )[1]
        assert "Prefect" in client.get(prefect).text


def test_an_empty_workspace_behind_a_token(rooms, run, tmp_path):
    root = init_workspace(tmp_path / "ws", rooms, "small", TINY)[0].root
    assert "PERDURE_UI_TOKEN" in run("ui", "--host", "0.0.0.0", cwd=root, status=2)["error"]
    token = os.urandom(12).hex()
    with (
        serving(root, env=os.environ | {"PERDURE_UI_TOKEN": token}) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=200) as client,
    ):
        refused = [client.get("/runs"), client.post("/login", data={"token": "a guess"})]
        assert [(r.status_code, 'name="key"' in r.text) for r in refused] == [(401, False)] * 2
        client.post("/login", data={"token": token})
        for path in ("/", "/runs", "/ablations", "/scenes", "/registry"):
            assert re.search(
                "<code>perdure (retrain|ablate)", client.get(path).raise_for_status().text
            )
    assert token not in (root / "output.txt").read_text()
