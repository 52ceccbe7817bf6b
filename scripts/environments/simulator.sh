# SAPIEN draws through Vulkan. Mesa 26 does that on the CPU; in Debian 12's Mesa it finds no device.
conda_install python=3.11 'pytorch=2.10=cpu*' numpy=1.26 mesa-lavapipe libgl libglib
# The benchmark forked ManiSkill 3.0.0b21. That release gives the dependencies, but lacks a planner.
# The planners need NumPy 1, which the newest pyarrow refuses only when it is imported.
pip_install mani-skill==3.0.0b21 numpy==1.26.4 gymnasium==0.29.1 sapien==3.0.2 'opencv-python<4.12' \
  setuptools==80.9.0 'pyarrow<25' defusedxml --editable "$root[serve]"
pip_install --no-deps mani-skill==3.0.1
