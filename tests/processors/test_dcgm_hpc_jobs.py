import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_dra.model.catalog import agent
from otel_dra.model.telemetry import Telemetry
from otel_dra.processors.dcgm.hpc import read_jobs
from otel_dra.processors.dcgm.settings import HpcJobSettings

JOBS = st.lists(st.from_regex(r"[0-9a-z_.é]{1,8}", fullmatch=True), max_size=6)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jobs")

    def read(content, **limits):
        (directory / "0").write_bytes(content)
        telemetry = Telemetry()
        jobs = read_jobs(HpcJobSettings(str(directory), **limits), "0", telemetry)
        return jobs, telemetry.value(agent.DISCARDED_READINGS)

    return read


@given(JOBS, st.sampled_from(["\n", "\r\n", " \n\n"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_jobs_read_back_once_each_however_the_file_was_saved(read, jobs, line_end, encoding):
    assert read(line_end.join(jobs).encode(encoding)) == (list(dict.fromkeys(jobs)), 0)


@given(st.binary(max_size=40) | st.text("ab\n\0\ufeff ", max_size=40).map(str.encode))
def test_any_bytes_give_jobs_within_the_limits_or_are_counted_and_give_none(read, content):
    jobs, refused = read(content, max_file_bytes=32, max_job_id_bytes=8, max_jobs_per_file=3)
    assert len(set(jobs)) == len(jobs) <= (0 if refused else 3)
    assert all(0 < len(job.encode()) <= 8 and job.splitlines() == [job] for job in jobs)
    assert refused or len(content) <= 32
