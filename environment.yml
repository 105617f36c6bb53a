# The prebuilt route for GPU users: PyCUDA and NVRTC arrive compiled, so no CUDA toolkit is needed.
#   conda env create -f environment.yml && conda activate workbench && workbench lab
name: workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - cuda-version=12.9
  - pycuda
  - cuda-nvrtc
  - cuda-cudart-dev
  - cuda-nvcc
  - cuda-nvdisasm
  - c-compiler
  - cxx-compiler
  - jupyterlab
  - ipywidgets
  - anywidget
  - plotly
  - pandas
  - pyarrow
  - tqdm
  - pip
  - pip:
      - cuda-bindings>=12.9.2,<13
      - nvidia-ml-py
      - pytest
      - hypothesis
      - --editable .
