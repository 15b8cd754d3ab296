import * as React from 'react';

import { CurveView } from '../../common/Curve';
import { PAGE_SIZE, Paging, lastPageOf } from '../../common/Paging';
import { StateName } from '../../common/parts';
import type { Run } from '../../common/run';
import { countStates, type TaskState } from '../../records/facts';
import { metric } from '../../records/format';
import type { Part } from '../../records/wire';
import { Failure, PartLinks } from '../Parts';
import {
  columnsOf,
  notableFirst,
  sortTrials,
  splitConfigKeys,
  valueOf,
  type Column,
  type Order
} from './table';
import { configInWords, configValue } from './wording';

/** A sortable table of a tuning run's trials. */
export function Trials({ trials, run }: { trials: Part[]; run: Run }): React.JSX.Element | null {
  const [order, setOrder] = React.useState<Order>();
  const [query, setQuery] = React.useState<{ state?: TaskState; page: number }>({ page: 0 });
  const [first] = trials;
  if (!first) {
    return null;
  }
  const hasPages = trials.length > PAGE_SIZE;
  const matching = trials.filter(({ state }) => !query.state || state === query.state);
  const unsorted = hasPages ? notableFirst(matching) : matching;
  const page = Math.min(query.page, lastPageOf(matching.length));
  const rows = (order ? sortTrials(matching, order) : unsorted).slice(
    page * PAGE_SIZE,
    (page + 1) * PAGE_SIZE
  );
  const columns = columnsOf(trials);
  const shared = configInWords(first, splitConfigKeys(trials).shared);
  // The curves are those of the metric that the table is sorted by, or else of the first one.
  const curveNames = new Set(trials.flatMap(({ curves }) => curves.map(({ name }) => name)));
  const curveName = [order?.column, ...columns].find(
    column => column?.kind === 'metric' && curveNames.has(column.key)
  )?.key;

  return (
    <div className="raylab-Trials">
      {hasPages && (
        <Paging
          counts={countStates(trials)}
          state={query.state}
          matching={matching.length}
          page={page}
          onChange={(state, page) => setQuery({ state, page })}
        />
      )}
      <div className="raylab-Trials-scroller">
        <table className="raylab-Table" aria-label="Trials">
          <thead>
            <tr>
              {columns.map(column => (
                <Heading
                  key={`${column.kind}/${column.key}`}
                  column={column}
                  order={order}
                  onSort={next => {
                    setOrder(next);
                    setQuery({ ...query, page: 0 });
                  }}
                />
              ))}
              <th scope="col" className="raylab-Trials-curve raylab-Clipped" title={curveName}>
                {curveName && `${curveName} curve`}
              </th>
              <th scope="col">
                <span className="raylab-Hidden">More</span>
              </th>
            </tr>
          </thead>
          {rows.map(trial => (
            <Row key={trial.name} trial={trial} columns={columns} curveName={curveName} run={run} />
          ))}
        </table>
      </div>
      {shared && (
        <p className="raylab-Quiet raylab-Clipped" title={shared}>
          In every trial: {shared}
        </p>
      )}
    </div>
  );
}

function Heading(props: {
  column: Column;
  order: Order | undefined;
  onSort: (order: Order) => void;
}): React.JSX.Element {
  const { column, order } = props;
  const isSorted = order?.column.kind === column.kind && order.column.key === column.key;
  const isDescending = isSorted && order.isDescending;
  const direction = isDescending ? 'descending' : 'ascending';
  return (
    <th scope="col" aria-sort={isSorted ? direction : undefined}>
      <button
        type="button"
        className="raylab-Sort"
        title={`Sort by ${column.key}`}
        onClick={() => props.onSort({ column, isDescending: isSorted && !isDescending })}
      >
        <span className="raylab-Clipped">{column.key}</span>
        <span className="raylab-Sort-arrow" aria-hidden="true">
          {isDescending ? '↓' : '↑'}
        </span>
      </button>
    </th>
  );
}

function Row(props: {
  trial: Part;
  columns: readonly Column[];
  curveName: string | undefined;
  run: Run;
}): React.JSX.Element {
  const { trial, columns, run } = props;
  const curve = trial.curves.find(({ name }) => name === props.curveName);
  return (
    <tbody className={trial.mark === 'best' ? 'raylab-mod-best' : undefined}>
      <tr>
        {columns.map(column => (
          <Value key={`${column.kind}/${column.key}`} trial={trial} column={column} />
        ))}
        <td>{curve && <CurveView curve={curve} size="small" owner={trial.name} />}</td>
        <td className="raylab-Table-actions">
          <PartLinks part={{ ...trial, stack_url: null }} run={run} />
        </td>
      </tr>
      {(trial.error || trial.note) && (
        <tr className="raylab-Trials-remark">
          <td colSpan={columns.length + 2}>{trial.error ? <Failure of={trial} /> : trial.note}</td>
        </tr>
      )}
    </tbody>
  );
}

function Value({ trial, column }: { trial: Part; column: Column }): React.JSX.Element {
  const value = valueOf(trial, column);
  if (column.kind === 'name') {
    return (
      <th scope="row">
        <span className="raylab-Row">
          <span className="raylab-Trials-name raylab-Clipped" title={trial.name}>
            <bdi>{trial.name}</bdi>
          </span>{' '}
          {trial.mark === 'best' && <span className="raylab-Badge raylab-mod-best">best</span>}
        </span>
      </th>
    );
  }
  if (column.kind === 'state') {
    return (
      <td>
        <StateName state={trial.state} />
      </td>
    );
  }
  if (value === undefined) {
    return <td />;
  }
  return (
    <td className="raylab-Clipped" title={value === null ? undefined : String(value)}>
      {column.kind === 'metric' ? metric(trial.metrics[column.key] ?? null) : configValue(value)}
    </td>
  );
}
