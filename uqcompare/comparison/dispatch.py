"""Running jobs here or on a cluster, and keeping finished ones so that a rerun goes on."""

import hashlib
import inspect
import io
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import torch

import uqcompare
from uqcompare import storage
from uqcompare._support.errors import InputError, import_extra
from uqcompare._support.progress import track
from uqcompare.comparison.jobs import Job, Outcome


def run_jobs(
    jobs: list[Job], n_jobs: int | None, scheduler: str | None, folder: Path | None
) -> list[Outcome]:
    """Run the jobs that the folder does not hold already, and keep each as it finishes."""
    paths = _paths(jobs, folder) if folder else {}
    done: dict[int, Outcome] = {}
    for i, path in paths.items():
        with suppress(InputError):  # absent or damaged: it is run again
            done[i] = Outcome(**storage.read(path, "result"))
    pending = [i for i in range(len(jobs)) if i not in done]
    with _backend(scheduler if pending else None), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped while|Sending large graph")
        workers = -1 if scheduler else n_jobs if len(pending) > 1 else 1
        parallel = joblib.Parallel(
            workers, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        finished = (
            parallel(joblib.delayed(_numbered)(i, jobs[i]) for i in pending) if pending else ()
        )
        for i, outcome in track(finished, "Comparing", len(pending), delay=0):
            done[i] = outcome
            if i in paths and not outcome.failure:
                with suppress(InputError):  # a user's own kind of distribution cannot be stored
                    storage.write(paths[i], "result", vars(outcome))
    return [done[i] for i in range(len(jobs))]


def _numbered(number: int, job: Job) -> tuple[int, Outcome]:
    return number, job.run()


@contextmanager
def _backend(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler!r}. Start one with `dask scheduler`, and "
            "pass the address that it prints."
        ) from error
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=60):
        yield


def _paths(jobs: list[Job], folder: Path) -> dict[int, Path]:
    """Name each job's file by its data, its settings and the code that will run it."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = [path.read_bytes() for path in sorted(Path(uqcompare.__file__).parent.rglob("*.py"))]
    shared = joblib.hash([sources, metadata.version("torch"), jobs[0].study], "sha1")
    paths = {}
    for i, job in enumerate(jobs):
        with suppress(TypeError, pickle.PicklingError):  # what cannot be told apart is never reused
            stream = io.BytesIO()
            _Fingerprint(stream).dump([shared, job.model, job.timing_only, joblib.hash(job.splits)])
            paths[i] = folder / f"{hashlib.sha256(stream.getvalue()).hexdigest()[:32]}.safetensors"
    return paths


class _Fingerprint(cloudpickle.Pickler):
    """Pickles only to be hashed: tensors by their values, and a user's classes by their source."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return joblib.hash(
                [value.detach().cpu().double().numpy(), str(value.dtype), value.requires_grad]
            )
        if isinstance(value, type):
            with suppress(OSError, TypeError):
                return value.__qualname__ + inspect.getsource(value)
        return None
