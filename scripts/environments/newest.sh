conda_install python=3.12
pip_install --constraint "$root/.ci/constraints.txt" --editable "$root[test,lint,notebook,slurm,view]" vla-eval
