"""Saving is safe and private, exports are well formed, and no thread sees another's work."""

import csv
import io
import pickle
import pickletools
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import patsy
import pytest
from threadpoolctl import threadpool_info

import jmstats
from tests.estimators import EXAMPLES, clean_fit, every_estimator

EXAMPLE = EXAMPLES[0]


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path, lock = tmp_path / "fit.pickle", threading.Lock()
    clean_fit(EXAMPLE).save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="'guarded' in the formula cannot be saved"):
        EXAMPLE.fit(terms="guarded(x)", eval_env={"guarded": lambda x: x + lock.locked()}).save(path)

    class Full(io.FileIO):
        def write(self, content):
            super().write(content[:100])
            raise OSError("No space left on device")

    monkeypatch.setattr("jmstats.base.saving.get_file_obj", Full)
    with pytest.raises(OSError, match="No space"):
        EXAMPLE.fit(terms="x").save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


class Ranked:
    """A stateful transform that remembers every value."""

    def memorize_chunk(self, x):
        self.seen = np.sort(x)

    def memorize_finish(self):
        pass

    def transform(self, x):
        return np.searchsorted(self.seen, x)


@pytest.mark.parametrize("held", ["frame", "series", "array", "dict", "default", "constant", "state"])
def test_rows_never_leave_through_a_formula(held):
    frame, series, array = EXAMPLE.data, EXAMPLE.data["x"], EXAMPLE.data["x"].to_numpy()
    by_id = series.to_dict()
    functions = {
        "frame": lambda x: x - frame["x"].mean(),
        "series": lambda x: x - series.mean(),
        "array": lambda x: x - array.mean(),
        "dict": lambda x: x - by_id[0],
        "default": lambda x, rows=array: x - rows[0],
        "state": patsy.stateful_transform(Ranked),
    }
    terms = "I(x - rows[0])" if held == "constant" else "f(x)"
    fit, file = EXAMPLE.fit(terms=terms, eval_env={"f": functions.get(held), "rows": list(array)}), io.BytesIO()
    for call in (lambda: fit.save(file, remove_data=True), fit.remove_data):
        with pytest.raises(ValueError, match="rows of data"):
            call()
    assert file.getvalue() == b""


def test_a_function_of_a_few_numbers_is_saved_without_the_data():
    knots, file = np.array([-1.0, 1.0]), io.BytesIO()
    fit = EXAMPLE.fit(terms="f(x)", eval_env={"f": lambda x: np.clip(x, *knots)})
    fit.save(file, remove_data=True)
    file.seek(0)
    assert jmstats.load(file).predict({"x": 3}, times=[1]).equals(fit.predict({"x": 3}, times=[1]))


def test_a_file_that_is_not_ours_is_named(tmp_path):
    whole = pickle.dumps(clean_fit(EXAMPLE))
    for content in (b"", b"id,x\n1,2\n", b"\x1f\x8b\x08", pickle.dumps(EXAMPLE.data), whole[: len(whole) // 2]):
        (tmp_path / "other.pkl").write_bytes(content)
        for load in (jmstats.load, jmstats.IntervalResults.load):
            with pytest.raises(ValueError, match=r"other\.pkl is not .* jmstats"):
                load(tmp_path / "other.pkl")
    with pytest.raises(FileNotFoundError):
        jmstats.load(tmp_path / "absent.pkl")


def modules(content):
    """The text in a pickle, and in those inside it, that could name a module."""
    for _, argument, _ in pickletools.genops(content):
        if isinstance(argument, bytes) and argument[:2] == b"\x80\x04":
            yield from modules(argument)
        elif isinstance(argument, str):
            yield argument


@every_estimator
def test_a_record_holds_no_object_of_numpy_or_pandas(example):
    data = example.data.assign(band=pd.cut(example.data["x"], [-9, 0, 9]), day=pd.Timestamp("2020-01-01", tz="UTC"))
    data["day"] += pd.to_timedelta(data["id"] % 2, "D")
    data.index = pd.period_range("2000-01", periods=len(data), freq="D")
    weight = np.array([2.0])
    names = {
        "heights": pd.Series({"north": 1.0, "south": 3, "west": 2}),
        "f": lambda x: x * weight[0],
        "k": np.float64(2),
    }
    fit = example.fit(data, "band + C(day) + site.map(heights) + f(x + k)", eval_env=names)
    content = pickle.dumps(fit, protocol=4)
    assert not [text for text in modules(content) if text.startswith(("numpy", "pandas"))]
    copy = pickle.loads(content)
    assert str(copy.summary()) == str(fit.summary())
    assert copy.model.loglike(fit.params) == pytest.approx(fit.llf)
    pd.testing.assert_frame_equal(example.predict(copy, data[:2]), example.predict(fit, data[:2]))


@every_estimator
def test_every_export_keeps_its_cells(example):
    label = 'a, "b" <i>'
    summary = example.fit(example.data.replace({"site": {"west": label}}), "C(site, Treatment('north'))").summary()
    for export, last in ((summary.as_csv(), "P>|z|"), *((table.as_csv(), None) for table in summary.tables)):
        rows = list(csv.reader(io.StringIO(export)))
        assert all(len(row) == 8 for row in rows if row and label in row[0])
        assert last is None or (any(last in row for row in rows) and any(row and label in row[0] for row in rows))
    pages = [export() for table in summary.tables for export in (table.as_html, table._repr_html_)]
    assert "&lt;i&gt;" in "".join(pages) and "<i>" not in "".join(pages)


@every_estimator
def test_other_threads_see_no_change_of_state(example, monkeypatch):
    def limits():
        return [library["num_threads"] for library in threadpool_info()]

    def noting(function):
        return lambda *given, **named: callers.add(sys._getframe(1).f_globals["__name__"]) or function(*given, **named)

    # pandas has momentary filters of its own, so the callers are watched, and not the filters.
    callers, model, before = set(), example.build(terms="x"), limits()
    for name in ("catch_warnings", "simplefilter", "filterwarnings"):
        monkeypatch.setattr(warnings, name, noting(getattr(warnings, name)))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(lambda: ((fit := model.fit()).shortcuts(), fit.gof(), fit.summary(), fit.bootstrap(2, rng=0)))
        while not job.done():
            assert limits() == before
    assert job.result() and limits() == before
    warnings.simplefilter("default", ImportWarning)
    assert __name__ in callers and not any(caller.startswith("jmstats") for caller in callers)


def test_ids_and_frames_do_not_leave_in_labels_or_classes_but_a_short_lookup_may():
    example = EXAMPLES[0]
    data = example.data.assign(name="patient " + example.data["id"].astype(str))

    class Centre:
        rows = data

        def __call__(self, x):
            return x - self.rows.x.mean()

    names = {"centre": Centre(), "score": pd.Series({"north": 1.0, "south": 2.0, "west": 4.0})}
    for terms in ("centre(x)", "I(name > 'patient 5')"):
        with pytest.raises(ValueError, match="would stay with the results"):
            example.fit(data, terms, eval_env=names).remove_data()
    fit = example.fit(data, "site.map(score)", eval_env=names)
    fit.remove_data()
    assert example.predict(fit, data[:2]).notna().all(axis=None)


def test_a_covariate_may_have_the_name_of_a_field_of_the_record():
    fit = EXAMPLES[0].fit(EXAMPLES[0].data.assign(compared=lambda d: d.x), "compared")
    fit.remove_data()
    assert "compared" in str(fit.summary())
