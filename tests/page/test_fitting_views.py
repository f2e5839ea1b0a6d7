"""The Identify and Predistort views."""

import io
import json

import numpy as np
import pytest
from scipy.io import savemat

from steadytap import simulation
from tests.identification.bench import recordings
from tests.page.browsing import (
    SYSTEM,
    button,
    choose_files,
    chosen_session,
    decibels,
    downloaded,
    drop,
    expect,
    figure,
    file_of,
    is_drawn,
    other_session,
    problem_beside,
)

pytestmark = pytest.mark.slow


def identify_linear(page, client, format="", **files):
    page.goto(f"{client.url}/#identify")
    for field, file in files.items():
        page.locator(f"#identify [name={field}]").set_input_files(file)
    page.locator("#identify [name=features]").select_option("linear")
    page.locator("#identify [name=format]").select_option(format)
    button(page, "Identify").click()


def test_two_files_give_a_model_that_starts_a_session(page, client):
    page.goto(f"{client.url}/#identify")
    choose_files(page, x=SYSTEM.x)
    drop(page, page.locator("#identify .drop").last, "d.cf32", np.roll(SYSTEM.d, 25))
    button(page, "Identify").click()
    expect(figure(page, "Model")).to_contain_text("linear")
    assert decibels(figure(page, "Without outliers")) == pytest.approx(-40, abs=1)
    assert float(figure(page, "Delay").inner_text().split()[0]) == pytest.approx(25, abs=0.5)
    plots = ("AM/AM", "AM/PM", "Output and residual spectra", "Input spectrum", "Taps", "Frequency response")
    assert all(is_drawn(page, title) for title in (*plots, "Error along the recording", "Models tried"))
    expect(page.locator("#identify .remark")).to_contain_text("baseline is the NMSE of a plain least-squares fit")
    file = downloaded(page, button(page, "Download the result"))
    fit = json.loads(file.read_text())
    button(page, "Start a session from this model").click()
    started = client.session(chosen_session(page))
    np.testing.assert_allclose(started["impulse_response"], fit["impulse_response"], atol=1e-5)
    page.get_by_label("from a snapshot or a model").set_input_files(file)
    assert client.session(other_session(page, started["id"]))["impulse_response"] == started["impulse_response"]


def test_a_predistorter_is_drawn_and_starts_frozen(page, client):
    x, d = (signal.astype(np.complex64) for signal in recordings(6000))
    page.goto(f"{client.url}/#predistort")
    choose_files(page, x=x, d=d)
    button(page, "Make a predistorter").click()
    expect(page.locator("#predistort .verdict")).to_contain_text("should take ACPR", timeout=120_000)
    assert 0 < decibels(figure(page, "Power given up")) <= 1.5
    assert all(is_drawn(page, title) for title in ("Predicted output spectra", "AM/AM", "AM/PM"))
    button(page, "Start a frozen session from it").click()
    assert client.session(chosen_session(page))["status"] == "frozen"


def test_an_identification_can_be_cancelled(page, client):
    long = simulation.system(400_000)
    page.goto(f"{client.url}/#identify")
    choose_files(page, x=long.x, d=long.d)
    page.locator("#identify [name=features]").select_option("linear")
    page.locator("#identify-form [name=taps]").fill("2048")
    button(page, "Identify").click()
    expect(page.locator("#identify [role=status]")).to_contain_text(" s")
    with page.expect_event("requestfailed"):
        button(page, "Cancel").click()
    expect(button(page, "Cancel")).to_be_hidden()
    expect(page.locator(".problem")).to_have_count(0)


@pytest.mark.parametrize("how", ["chosen", "dropped"])
def test_other_files_take_the_old_result_away(page, client, how):
    identify_linear(page, client, x=file_of("x.cf32", SYSTEM.x), d=file_of("d.cf32", SYSTEM.d))
    expect(page.locator("#identify .result h2")).to_have_text("x: x.cf32; d: d.cf32")
    if how == "chosen":
        choose_files(page, d=SYSTEM.x)
    else:
        drop(page, page.locator("#identify .drop").last, "other.cf32", SYSTEM.x[:10])
    expect(page.locator("#identify .result")).to_be_hidden()


def test_the_variables_of_a_mat_file_are_chosen(page, client):
    contents = io.BytesIO()
    savemat(contents, {"first": SYSTEM.x, "second": SYSTEM.d, "third": SYSTEM.x[::-1]})
    identify_linear(page, client, x=file_of("bench.mat", contents.getvalue()))
    expect(problem_beside(page, "identify-form", "x_variable")).to_contain_text("first, second, third")
    expect(page.locator("#identify-form-d-variables option")).to_have_text(["first", "second", "third"])
    page.locator("#identify [name=x_variable]").fill("first")
    page.locator("#identify [name=d_variable]").fill("second")
    button(page, "Identify").click()
    assert decibels(figure(page, "Without outliers")) == pytest.approx(-40, abs=1)
    expect(page.locator("#identify .result h2")).to_have_text("x: bench.mat:first; d: bench.mat:second")


@pytest.mark.parametrize("name", ["d.cf32", "d.bin"])
def test_the_format_is_only_for_a_name_that_does_not_say(page, client, name):
    d = SYSTEM.d.astype(np.complex128) if name == "d.bin" else SYSTEM.d
    identify_linear(page, client, format="cf64", x=file_of("x.cf32", SYSTEM.x), d=file_of(name, d))
    assert decibels(figure(page, "Without outliers")) == pytest.approx(-40, abs=1)


def test_the_phase_curve_is_counted_from_its_mean(page, client):
    page.goto(client.url)
    x = np.array([1, 2j, -3, 1j])
    d = 2 * x * np.exp(1j * np.radians([176, 181, 180, 180]))
    draw = "async ([x, d]) => (await import('/page/plots/pictures.js')).amPm(x, { d }).series[0].pairs"
    pairs = page.evaluate(draw, [np.column_stack([it.real, it.imag]).tolist() for it in (x, d)])
    np.testing.assert_allclose(pairs, [[1, -4], [2, 1], [3, 0], [1, 0]], atol=0.01)
