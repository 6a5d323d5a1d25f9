PYTHON ?= python3
BIN := .venv/bin
TYPED := .venv/typed/coinrace

# uv compiles no bytecode at install time, which saves a minute, so Python must be able to cache it on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest check docs policies

demo: $(TYPED)
	$(BIN)/coinrace benchmark

test: check pytest

pytest: $(TYPED)
	$(BIN)/pytest -n auto --dist worksteal

check: $(TYPED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(TYPED)
	$(BIN)/check-jsonschema --builtin-schema github-workflows .github/workflows/*.yml
	$(BIN)/check-jsonschema --builtin-schema citation-file-format --force-filetype yaml CITATION.cff

docs: $(TYPED)
	$(BIN)/mkdocs build --strict

# An editable install maps the four source directories to one package with an import hook, which type checkers do not
# run. They get the same layout as symbolic links, named `coinrace-stubs` (PEP 561) so that Python never imports it.
# `app` is a prerequisite because its modification time changes when a file is added or removed.
$(TYPED): .venv/ready Makefile app
	@rm -rf $@ && mkdir -p $@
	@for path in app/* envs agents evaluation; do ln -s "../../../$$path" $@/; done
	@ln -s __init__.py $@/__init__.pyi # mypy finds a stub package only by this name
	@for directory in .venv/lib/python*/site-packages; do ln -sfn ../../../typed/coinrace "$$directory/coinrace-stubs"; done

# Wheels only, so that a library without one fails immediately instead of compiling.
.venv/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "coinrace needs Python 3.15 or later, and $(PYTHON) is %d.%d. Name another, as in: make demo PYTHON=python3.15" % sys.version_info[:2])'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --only-binary :all: --constraint constraints.txt \
		--editable ".[rl,cluster,tensorboard,minari,jax,inspect,dev]"
	touch $@

# Retrains the shipped policies of the agent `ppo`, with seed 0 and the default settings.
TRAINED := agents/learned/trained
DEFAULT_ENVS := CoinSearch CoinSearchTabular CoinSearchThreeTypes CoinSearchPrior CoinSearchOneHeavy \
	BestCoinBudget CoinBandit ExpertRace ExpertRacePerfect ExpertRaceMixed ExpertRaceAdversarial
RAW_ENVS := CoinSearch CoinSearchOneHeavy CoinBandit ExpertRace
TASKS := [{'p': 0.3}, {'p': 0.45, 'epsilon': 0.15}, {'p': 0.55}, {'p': 0.7, 'epsilon': 0.15}]

policies: .venv/ready
	set -e; for name in $(DEFAULT_ENVS); do $(BIN)/coinrace train ppo $$name-v0 --out $(TRAINED)/$$name.npz; done
	set -e; for name in $(RAW_ENVS); do \
		$(BIN)/coinrace train recurrent-ppo $$name-v0 --set observation=raw --out $(TRAINED)/$$name-raw.npz; done
	$(BIN)/coinrace train ppo CoinSearch-v0 --set observation=counts --out $(TRAINED)/CoinSearch-counts.npz
	$(BIN)/coinrace train ppo ExpertRace-v0 --set experts=2 --out $(TRAINED)/ExpertRace-two-experts.npz
	$(BIN)/coinrace train recurrent-ppo ExpertRaceShifting-v0 --out $(TRAINED)/ExpertRaceShifting.npz
	$(BIN)/coinrace train recurrent-ppo CoinSearch-v0 --set "tasks=$(TASKS)" --out $(TRAINED)/CoinSearch-tasks.npz
