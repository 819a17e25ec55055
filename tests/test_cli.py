import io
import sys

import numpy as np
import pandas as pd
import pytest

import uqcompare as uq

QUICK = ["--epochs", 5, "--hidden", 8]
COMPARE = ["--methods", "baseline,deep_ensemble", "--jobs", 1, *QUICK]


@pytest.fixture
def houses(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": range(1, 91),
            "area": rng.normal(100, 20, 90).round(2),
            "town": rng.choice(["a", "[b]", "=c"], 90),
        }
    )
    table = table.assign(
        sold=pd.date_range("2024-01-01", periods=90), street=rng.integers(15, size=90)
    )
    table["price"] = (table["area"] + rng.normal(size=90)).round(2)
    table.to_csv(tmp_path / "houses.csv", index=False)
    return table


@pytest.mark.parametrize(("name", "metric"), [("concrete", "95% coverage"), ("penguins", "Brier")])
def test_compare_prints_a_table_and_ends_by_naming_the_report(name, metric, command, tmp_path):
    status, printed = command("compare", name, "--splits", 2, *COMPARE)
    assert (
        status == 0
        and metric in printed
        and printed.splitlines()[-1] == "Report: results/report.html"
    )
    assert list(pd.read_csv("results/scores.csv")) == ["method", "split", "metric", "value"]
    assert set(pd.read_csv("results/summary.csv")["method"]) == {"baseline", "deep_ensemble"}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--time", "sold"], "in time order"),
        (["--time", "rows", "--splits", 2], "2 splits in time order"),
        (["--group", "street", "--splits", 2], "grouped splits"),
        (["--gap", "AREA", "--gap-at", "end"], "the end of the range of area"),
        (["--stratify", "--splits", 2, "--by", "town"], "[b]"),
        (["--test", "houses.csv", "--by", "town"], "100.0% of test rows are duplicates"),
        (["--unfamiliar", "houses.csv", "--splits", 1], "unfamiliar AUROC"),
    ],
)
def test_splits_from_the_command_line(options, said, houses, command):
    status, printed = command("compare", "houses.csv", "--target", "Price", *COMPARE, *options)
    assert status == 0 and said in printed and "id (an identifier)" in printed


def test_another_spelling_of_the_file_gives_the_same_scores(houses, command, monkeypatch):
    command("compare", "houses.csv", "--target", "price", "--splits", 2, *COMPARE)
    export = "Houses\n\n" + houses.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(export.encode("utf-16"))))
    command("compare", "-", "--target", "price", "--splits", 2, *COMPARE, "--out", "again")
    pd.testing.assert_frame_equal(
        pd.read_csv("again/scores.csv"), pd.read_csv("results/scores.csv")
    )


def test_a_failed_method_sets_the_exit_status(houses, command):
    options = [
        "--methods",
        "fisher,variational",
        "--optimizer",
        "lm",
        "--jobs",
        1,
        "--splits",
        1,
        *QUICK,
    ]
    status, printed = command("compare", "houses.csv", "--target", "price", *options)
    assert status == 1 and "variational failed: Levenberg-Marquardt" in printed
    assert set(pd.read_csv("results/scores.csv")["method"]) == {"fisher"}


def test_fit_then_predict_next_months_rows(houses, command):
    assert command("fit", "houses.csv", "--target", "price", "--out", "m.uq", *QUICK)[0] == 0
    later = (
        houses[:4]
        .drop(columns="price")
        .assign(town=["A", "=c", "new", None], area=[90, None, 110, 95])
    )
    later[later.columns[::-1]].rename(columns=str.upper).to_csv("later.csv", index=False, sep="\t")
    status, printed = command("predict", "m.uq", "later.csv", "--out", "p.csv", "--copy", "id")
    found = pd.read_csv("p.csv")
    assert status == 0 and "town was rare or unseen in training: 1" in printed
    assert list(found) == [
        "ID",
        "mean",
        "std",
        "aleatoric_std",
        "epistemic_std",
        "lower",
        "upper",
        "outside",
    ]
    expected = uq.load("m.uq").predict_distribution(later.assign(town=["a", "=c", "new", None]))
    assert found["upper"].to_numpy() == pytest.approx(expected.interval(0.95)[1])
    pd.DataFrame({"id": [7]}).reindex(columns=later.columns).to_csv("blank.csv", index=False)
    assert (
        "only gaps to predict from: 1, first on line 2"
        in command("predict", "m.uq", "blank.csv")[1]
    )
    later.drop(columns="area").to_csv("later.csv", index=False)
    status, printed = command("predict", "m.uq", "later.csv", "--out", "p.csv")
    assert status == 2 and "'area' is needed" in printed and pd.read_csv("p.csv").equals(found)


def test_predicted_classes_can_be_scored(houses, command):
    command(
        "fit",
        "houses.csv",
        "--target",
        "town",
        "--method",
        "baseline",
        "--calibrate",
        "conformal",
        "--out",
        "m.uq",
        *QUICK,
    )
    command("predict", "m.uq", "houses.csv", "--out", "p.csv", "--copy", "town", "--level", 0.8)
    table = pd.read_csv("p.csv")
    assert (
        table["mutual_information"].isna().all()
        and "'=c" in set(table["town"])
        and "label_set" in table
    )
    assert command("score", "p.csv", "--target", "town", "--resamples", 20)[0] == 0
    expected = uq.metrics.nll(houses["town"], uq.load("m.uq").predict_distribution(houses))
    assert pd.read_csv("results/metrics.csv").set_index("metric")["value"]["nll"] == pytest.approx(
        expected
    )


def test_score_reads_every_form_alike(command, tmp_path):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(300, 3))
    labels, p = (
        uq.Categorical.from_logits(logits / 3).sample(1, 0)[0],
        uq.Categorical.from_logits(logits),
    )
    np.savez("logits.npz", labels=labels, logits=logits)
    np.savez("probs.npz", labels=labels, probs=p.probs)
    names = np.array(["cat", "dog", "ant"])
    pd.DataFrame(p.probs, columns=names).assign(Label=names[labels]).to_csv(
        "named.csv", sep=";", decimal=","
    )
    pd.DataFrame(logits, columns=["logit_0", "logit_1", "logit_2"]).assign(y=labels).to_csv(
        "logits.csv", index=False
    )
    pd.DataFrame({"confidence": p.confidence, "correct": p.mode == labels}).to_csv(
        "top.csv", index=False
    )
    pd.DataFrame({"true_label": labels, "pred_label": p.mode, "confidence": p.confidence}).to_csv(
        "pairs.csv", index=False
    )
    for file in ("logits.npz", "probs.npz", "named.csv", "logits.csv", "top.csv", "pairs.csv"):
        status, printed = command("score", file, "--calibrate", "temperature", "--resamples", 20)
        assert status == 0, printed
        ece = pd.read_csv("results/metrics.csv").query("metric == 'ece'")["value"].tolist()
        assert ece[0] == pytest.approx(uq.metrics.ece(labels, p)) and ece[1] < ece[0] / 2
    assert (tmp_path / "results/calibration.png").read_bytes().startswith(b"\x89PNG")


def test_score_for_regression(command):
    y = np.random.default_rng(0).normal(0, 2, 500)
    pd.DataFrame({"target": y, "mean": 0, "std": 1}).to_csv("p.csv", index=False)
    assert command("score", "p.csv", "--calibrate", "variance", "--resamples", 50)[0] == 0
    coverage = pd.read_csv("results/metrics.csv").query("metric == 'coverage'")
    assert coverage["value"].tolist() == pytest.approx([np.mean(abs(y) < 1.959964), 0.95], abs=0.02)
    assert (coverage["lower"] < coverage["value"]).all() and (
        coverage["value"] < coverage["upper"]
    ).all()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("compare nothing.csv", "no file"),
        ("compare houses.csv", "--target"),
        ("compare houses.csv --target prize", "Did you mean 'price'"),
        ("compare houses.csv --target town --task regression", "holds numbers"),
        ("compare yacht --methods fisher,magic", "Unknown method"),
        ("compare yacht --hidden wide", "--hidden"),
        ("compare yacht --time rows --stratify", "Choose one"),
        ("compare yacht --out houses.csv", "is a file"),
        ("fit houses.csv --target price --out houses.csv", "is an input"),
        ("fit yacht --out no/such/m.uq", "Cannot write"),
        ("predict houses.csv houses.csv", "not a uqcompare model"),
        ("score houses.csv", "label column"),
        ("score absent.npz", "absent.npz"),
    ],
)
def test_a_mistake_gives_one_message(arguments, said, houses, command):
    status, printed = command(*arguments.split())
    assert status == 2 and printed.count("Error: ") == 1 and said in printed.splitlines()[-1]


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "netcal", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[netcal]" in command("compare", "penguins", "--calibrate", "beta")[1]
    assert ".[dask]" in command("compare", "penguins", "--scheduler", "tcp://127.0.0.1:1")[1]


def test_help_has_examples_and_loads_nothing_heavy(command, python):
    assert all(
        "Examples:" in command(*name, "--help")[1]
        for name in ([], ["compare"], ["score"], ["fit"], ["predict"])
    )
    assert (
        python("import sys, uqcompare.cli; print({'numpy', 'pandas', 'torch'} & set(sys.modules))")
        == "set()"
    )
