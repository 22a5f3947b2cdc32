import json
import subprocess
import sys

import pytest

from tests import ROOT
from tests.support.services import RayCluster

# `ray.init` changes its process for good, so the pool gets a process of its own.
ASK_THE_POOL = """
import asyncio, json, os, subprocess, sys
from monitor.cluster.pool import Pool, connect, result_of

def visible(_=None):
    child = subprocess.getoutput("printenv CUDA_VISIBLE_DEVICES || echo all")
    return [os.environ.get("CUDA_VISIBLE_DEVICES", "all"), child]

async def main():
    pool = Pool(1)
    while pool.count_up() < 2:
        await asyncio.sleep(0.1)
    seen = {"daemon": visible()}
    for worker in pool.workers:
        call = worker.actor.__ray_call__.remote(visible)
        seen["gpu" if worker.gpu else "cpu"] = await result_of(call)
    await pool.close()
    print(json.dumps(seen))

connect(sys.argv[1])
asyncio.run(main())
"""


@pytest.mark.cluster
def test_a_worker_and_its_children_see_only_the_gpu_that_ray_gave_it():
    cluster = RayCluster({"num_cpus": 1, "num_gpus": 2})
    cluster.env["CUDA_VISIBLE_DEVICES"] = "4,6"
    with cluster:
        command = [sys.executable, "-c", ASK_THE_POOL, cluster.address]
        output = subprocess.check_output(command, env=cluster.env, cwd=ROOT, timeout=180)
    seen = json.loads(output.splitlines()[-1])
    assert seen.pop("gpu") in (["4", "4"], ["6", "6"])
    assert seen == {"cpu": ["", ""], "daemon": ["4,6", "4,6"]}
