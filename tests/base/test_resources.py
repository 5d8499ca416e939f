import pytest

from rlcore.base import resources

MEMINFO = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/cpu.max": "100000 100000",
    "sys/fs/cgroup/job/step/cpu.max": "max 100000",
    "sys/fs/cgroup/job/step/memory.max": "max",
    "sys/fs/cgroup/job/memory.max": "5000",
    "sys/fs/cgroup/job/memory.current": "2000",
    "sys/fs/cgroup/job/memory.stat": (
        "anon 1300\nshmem 200\nfile 600\ninactive_file 100\nactive_file 300\nslab_reclaimable 100\n"
    ),
}
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job\n",
    "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
    "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "2000",
    "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 100\ntotal_active_file 400\n",
}


@pytest.mark.parametrize(
    ("files", "cores", "memory"), [({}, 8, 8192000), (VERSION_2, 1, 3500), (VERSION_1, 1, 3500)]
)
def test_the_tightest_limit_applies(files, cores, memory, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8))
    for name, text in (MEMINFO | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (resources.usable_cores(tmp_path), resources.available_memory(tmp_path)) == (
        cores,
        memory,
    )
