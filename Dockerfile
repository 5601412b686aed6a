# UNBUILT: this file has never been through a container engine. Its steps were tried outside one.

FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/pgtick \
    && /opt/pgtick/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home pgtick
COPY --from=build /opt/pgtick /opt/pgtick
ENV PATH=/opt/pgtick/bin:$PATH
USER 10001
WORKDIR /home/pgtick
ENTRYPOINT ["pgtick"]
CMD ["run"]
