# One image for the operator (`lockgate-operator`) and the gateway (`lockgate`).
ARG BASE=python:3.11-slim

FROM ${BASE} AS dependencies
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
COPY requirements/uv.txt requirements/runtime.txt /source/
RUN python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install --quiet --no-cache-dir -r /source/uv.txt \
 && python3 -m venv --without-pip /opt/venv \
 && /opt/uv/bin/uv pip install --quiet --python /opt/venv --no-deps -r /source/runtime.txt

FROM dependencies AS product
COPY pyproject.toml README.md LICENSE /source/
COPY gateway /source/gateway
COPY operator /source/operator
RUN /opt/uv/bin/uv pip install --quiet --python /opt/venv --no-deps --prefix /product /source

FROM ${BASE}
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=product /product /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
CMD ["lockgate", "--help"]
