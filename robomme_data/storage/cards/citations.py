"""List the papers that a card cites for each benchmark."""

from collections.abc import Iterable

_RMBENCH = """@article{chen2026rmbench,
  title={RMBench: Memory-Dependent Robotic Manipulation Benchmark with Insights into Policy Design},
  author={Chen, Tianxing and Wang, Yuran and Li, Mingleyang and Qin, Yan and Shi, Hao and Li, Zixuan
    and Hu, Yifan and Zhang, Yingsheng and Wang, Kaixuan and Chen, Yue and others},
  journal={arXiv preprint arXiv:2603.01229},
  year={2026}
}"""
_ROBOTWIN = """@article{chen2025robotwin,
  title={RoboTwin 2.0: A Scalable Data Generator and Benchmark with Strong Domain Randomization
    for Robust Bimanual Robotic Manipulation},
  author={Chen, Tianxing and Chen, Zanxin and Chen, Baijun and Cai, Zijian and Liu, Yibin and Liang, Qiwei
    and Li, Zixuan and Lin, Xianliang and Ge, Yiheng and Gu, Zhenyu and others},
  journal={arXiv preprint arXiv:2506.18088},
  year={2025}
}"""
_ROBOMME = """@article{dai2026robomme,
  title={RoboMME: Benchmarking and Understanding Memory for Robotic Generalist Policies},
  author={Dai, Yinpei and Fu, Hongze and Lee, Jayjun and Liu, Yuejiang and Zhang, Haoran and Yang, Jianing
    and Finn, Chelsea and Fazeli, Nima and Chai, Joyce},
  journal={arXiv preprint arXiv:2603.04639},
  year={2026}
}"""

# RMBench is built on RoboTwin, so it cites both.
_PAPERS_BY_BENCHMARK = {"RMBench": (_RMBENCH, _ROBOTWIN), "RoboTwin": (_ROBOTWIN,), "RoboMME": (_ROBOMME,)}


def list_citations(benchmarks: Iterable[str]) -> list[str]:
    """Return the BibTeX entries of these benchmarks, each once. An unknown benchmark has none."""
    entries: list[str] = []
    for benchmark in benchmarks:
        entries += _PAPERS_BY_BENCHMARK.get(benchmark, ())
    return list(dict.fromkeys(entries))
