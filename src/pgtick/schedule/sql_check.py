"""Render the grammar as a SQL function, so that a bad schedule is refused when it is written."""

from collections.abc import Iterable

from pgtick.schedule import mistakes, syntax

# Parts of the grammar that are valid whatever their numbers.
_NUMERIC_CRON = syntax.five_fields(field._replace(names=(), special="") for field in syntax.FIELDS)
_SHORT_INTERVAL = (
    "(?:@every |@after )?[1-9][0-9]?[0-9]?"
    "(?: ?[smhd]|(?: second| minute| hour| day|0 millisecond)s?)"
)

# It follows `grammar.parse` step by step. Collation "C" keeps case and ranges to ASCII.
_FUNCTION = """\
CREATE OR REPLACE FUNCTION pgtick._check_schedule(schedule text) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $check$
DECLARE
    tidy text COLLATE "C" := lower(schedule COLLATE "C");
    refusal text[];
    microseconds numeric;
    bad_field integer := 0;
BEGIN
    -- The usual forms need no tidying or arithmetic, and small patterns match much faster.
    IF schedule IS NULL OR tidy IN ({words}) OR (length(tidy) <= {max_length} AND CASE
        WHEN strpos(tidy, '*') > 0 THEN tidy ~ {numeric_cron} OR tidy ~ {cron}
        WHEN starts_with(tidy, '@at') THEN substr(tidy, 13, 2) <= '28' AND tidy ~ {at}
        ELSE tidy ~ {short_interval}
    END) THEN
        RETURN;
    END IF;

    <<reading>>
    BEGIN
        IF length(tidy) > {max_length} THEN
            schedule := left(schedule, {shown_length}) || '...';
            refusal := {too_long};
            EXIT reading;
        END IF;

        tidy := btrim({tidied}, ' ');
        IF tidy IN ({words}) OR tidy ~ {cron} THEN
            RETURN;
        ELSIF tidy ~ {interval} THEN
            SELECT sum(term[1]::numeric * (ARRAY[{unit_lengths}])[
                       array_position(ARRAY[{unit_names}], term[2])])
              INTO microseconds
              FROM regexp_matches({as_terms}, {term}, 'g') AS term;
            IF microseconds > {max_interval} THEN
                refusal := {too_rare};
            ELSIF microseconds < {min_interval} AND NOT starts_with(tidy, '@after') THEN
                refusal := {too_often};
            END IF;
        ELSIF tidy ~ {at} THEN
            IF substr(tidy, 13, 2)::integer > extract(day FROM
                (substr(tidy, 5, 8) || '01')::date + interval '1 month' - interval '1 day') THEN
                refusal := {no_such_date};
            END IF;
        ELSE
            -- Field 0 is the whole text. If no mistake fits that, try the first bad item.
            LOOP
                SELECT ARRAY[regexp_replace(tidy, pattern, problem),
                             regexp_replace(tidy, pattern, hint)]
                  INTO refusal
                  FROM (VALUES
                    {mistakes}
                  ) AS mistake (field, rank, pattern, problem, hint)
                 WHERE CASE WHEN field = bad_field THEN tidy ~ pattern END
                 ORDER BY rank LIMIT 1;
                EXIT WHEN FOUND OR bad_field > 0;

                SELECT field.number, item.content INTO STRICT bad_field, tidy
                  FROM unnest(string_to_array(tidy, ' '), ARRAY[{items}])
                           WITH ORDINALITY AS field (content, pattern, number),
                       unnest(string_to_array(field.content, ','))
                           WITH ORDINALITY AS item (content, number)
                 WHERE item.content !~ field.pattern
                 ORDER BY field.number, item.number LIMIT 1;
            END LOOP;
        END IF;
    END;

    IF refusal IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid schedule: %s (%s)', schedule, refusal[1]), HINT = refusal[2];
    END IF;
END
$check$;
"""


def render() -> str:
    """The statement that creates `pgtick._check_schedule(text)`, which lets NULL pass."""
    return _FUNCTION.format(
        max_length=syntax.MAX_LENGTH,
        shown_length=syntax.SHOWN_LENGTH,
        numeric_cron=_whole(_NUMERIC_CRON),
        short_interval=_whole(_SHORT_INTERVAL),
        tidied=_rewritten("tidy", syntax.TIDYING),
        words=_literals(syntax.WORDS),
        cron=_whole(syntax.CRON),
        interval=_whole(syntax.INTERVAL),
        as_terms=_rewritten("tidy", syntax.INTERVAL_REWRITES),
        term=_literal(syntax.TERM),
        unit_names=_literals(syntax.UNITS),
        unit_lengths=", ".join(map(str, syntax.UNITS.values())),
        min_interval=syntax.MIN_INTERVAL,
        max_interval=syntax.MAX_INTERVAL,
        at=_whole(syntax.AT),
        items=", ".join(_whole(field.item) for field in syntax.FIELDS),
        mistakes=_mistake_rows(),
        too_long=_array(mistakes.TOO_LONG),
        too_rare=_array(mistakes.TOO_RARE),
        too_often=_array(mistakes.TOO_OFTEN),
        no_such_date=_array(mistakes.NO_SUCH_DATE),
    )


def _mistake_rows() -> str:
    tables = [mistakes.IN_TEXT, *map(mistakes.in_item, syntax.FIELDS)]
    return (",\n" + " " * 20).join(
        f"({field}, {rank}, {_literals([f'^({pattern})$', problem, hint])})"
        for field, table in enumerate(tables)
        for rank, (pattern, problem, hint) in enumerate(table)
    )


def _rewritten(expression: str, rewrites: Iterable[tuple[str, str]]) -> str:
    for rewrite in rewrites:
        expression = f"regexp_replace({expression}, {_literals(rewrite)}, 'g')"
    return expression


def _whole(pattern: str) -> str:
    return _literal(f"^(?:{pattern})$")


def _array(texts: Iterable[str]) -> str:
    return f"ARRAY[{_literals(texts)}]"


def _literals(texts: Iterable[str]) -> str:
    return ", ".join(map(_literal, texts))


def _literal(text: str) -> str:
    # An E string reads the same whatever the caller's standard_conforming_strings.
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
