conda_install python=3.10 'pytorch=2.10=cpu*' 'torchvision=0.25=cpu*' 'torchcodec=0.10=cpu*' numpy=1.26
# Each `name>=version` of pyproject.toml's dependencies becomes `name==version.*`.
sed -n '/^dependencies = \[/,/^]/s/^ *"\([^>]*\)>=\([0-9.]*\).*/\1==\2.*/p' "$root/pyproject.toml" > "$folder/floors.txt"
pip_install --constraint "$folder/floors.txt" --editable "$root[test,slurm]" \
  draccus==0.10.0 jsonlines deepdiff imageio termcolor
# Its own list would replace the CPU torch, and adds robot drivers that a dataset does not need.
pip_install --no-deps lerobot==0.3.3
load_own_cxx_first
"$folder/bin/python" -c 'import lerobot.datasets.lerobot_dataset, torchcodec.decoders'  # or its tests would skip
