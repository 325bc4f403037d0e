# SGLang on a CPU, for the quickstart and the tests. Its packages are gigabytes, so the pod mounts them from the node
# at /opt/sglang, and the models at /opt/hub.
ARG BASE=python:3.11-slim
FROM ${BASE}
RUN python3 -m venv --without-pip /opt/venv \
 && echo "import site; site.addsitedir('/opt/sglang')" > /opt/venv/lib/python3.11/site-packages/mounted.pth \
 && printf '#!/opt/venv/bin/python\nfrom sglang.cli.main import main\nif __name__ == "__main__":\n    main()\n' > /opt/venv/bin/sglang \
 && chmod 755 /opt/venv/bin/sglang
ENV PATH=/opt/venv/bin:$PATH HF_HUB_CACHE=/opt/hub HF_HUB_OFFLINE=1 TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1
