"""A report in a real browser."""

import json
import os
import re
import shutil
import subprocess

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
]
# Headless windows are never as narrow as a phone, so frames give the widths.
PROBE = """<!DOCTYPE html><iframe src="report.html" width="360"></iframe>
<iframe src="report.html" width="1280"></iframe>
<script>onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    page.querySelectorAll("details").forEach(part => part.open = true);
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      shrunk: [...page.images].map(image => image.naturalWidth && image.width / image.getAttribute("width")),
      lost: [...page.querySelectorAll("nav a")].filter(link => !page.querySelector(link.hash)).length,
    };
  });
  document.title = JSON.stringify(seen);
}</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_the_page_alone_shows_every_figure_wide_and_narrow(small_nrqnn, tmp_path):
    shutil.copy(small_nrqnn.directory / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command.append((tmp_path / "probe.html").as_uri())
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    for seen in json.loads(re.search(r"<title>(.*)</title>", page)[1]):
        assert seen["overflow"] == seen["lost"] == 0
        assert len(seen["shrunk"]) == len(list((small_nrqnn.directory / "figures").iterdir()))
        assert min(seen["shrunk"]) > 0.69
