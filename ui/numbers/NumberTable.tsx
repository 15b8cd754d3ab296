import * as React from 'react';

import { CurveView } from '../common/Curve';
import { PAGE_SIZE, Paging, lastPageOf } from '../common/Paging';
import { StateName } from '../common/parts';
import { countStates, type TaskState } from '../records/facts';
import { metric } from '../records/format';
import {
  MEASUREMENTS,
  columnsOf,
  configInWords,
  configValue,
  notableFirst,
  sortRows,
  splitConfigKeys,
  valueOf,
  type Column,
  type Order,
  type Row
} from './table';

interface Props<R extends Row> {
  /** What each row is, such as `Trial`. */
  noun: string;
  rows: readonly R[];
  links?: (row: R) => React.ReactNode;
  /** What goes in a line of its own below a row. */
  remark?: (row: R) => React.ReactNode;
}

/** A sortable table of trials or tasks, with their parameters and numbers. */
export function NumberTable<R extends Row>(props: Props<R>): React.JSX.Element | null {
  const { noun, rows: all } = props;
  const [order, setOrder] = React.useState<Order>();
  const [query, setQuery] = React.useState<{ state?: TaskState; page: number }>({ page: 0 });
  const [first] = all;
  if (!first) {
    return null;
  }
  const hasPages = all.length > PAGE_SIZE;
  const matching = all.filter(({ state }) => !query.state || state === query.state);
  const unsorted = hasPages ? notableFirst(matching) : matching;
  const page = Math.min(query.page, lastPageOf(matching.length));
  const rows = (order ? sortRows(matching, order) : unsorted).slice(
    page * PAGE_SIZE,
    (page + 1) * PAGE_SIZE
  );
  const columns = columnsOf(all, noun);
  const shared = configInWords(first, splitConfigKeys(all).shared);
  // The curves are those of the metric that the table is sorted by, or else of the first one.
  const curveNames = new Set(all.flatMap(({ curves }) => curves.map(({ name }) => name)));
  const curveName = [order?.column, ...columns].find(
    column => column?.kind === 'metric' && curveNames.has(column.key)
  )?.key;

  return (
    <div className="raylab-Numbers">
      {hasPages && (
        <Paging
          counts={countStates(all)}
          state={query.state}
          matching={matching.length}
          page={page}
          onChange={(state, page) => setQuery({ state, page })}
        />
      )}
      <div className="raylab-Numbers-scroller">
        <table className="raylab-Table" aria-label={`${noun}s`}>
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
              <th scope="col" className="raylab-Numbers-curve raylab-Clipped" title={curveName}>
                {curveName && `${curveName} curve`}
              </th>
              <th scope="col">
                <span className="raylab-Hidden">More</span>
              </th>
            </tr>
          </thead>
          {rows.map(row => (
            <RowView
              key={all.indexOf(row)}
              {...{ row, columns, curveName }}
              links={props.links?.(row)}
              remark={props.remark?.(row)}
            />
          ))}
        </table>
      </div>
      {shared && (
        <p className="raylab-Quiet raylab-Clipped" title={shared}>
          In every {noun.toLowerCase()}: {shared}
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

function RowView(props: {
  row: Row;
  columns: readonly Column[];
  curveName: string | undefined;
  links: React.ReactNode;
  remark: React.ReactNode;
}): React.JSX.Element {
  const { row, columns, links, remark } = props;
  const curve = row.curves.find(({ name }) => name === props.curveName);
  return (
    <tbody className={row.mark === 'best' ? 'raylab-mod-best' : undefined}>
      <tr>
        {columns.map(column => (
          <Value key={`${column.kind}/${column.key}`} row={row} column={column} />
        ))}
        <td>{curve && <CurveView curve={curve} size="small" owner={row.name} />}</td>
        <td className="raylab-Table-actions">{links}</td>
      </tr>
      {remark && (
        <tr className="raylab-Numbers-remark">
          <td colSpan={columns.length + 2}>{remark}</td>
        </tr>
      )}
    </tbody>
  );
}

function Value({ row, column }: { row: Row; column: Column }): React.JSX.Element {
  const value = valueOf(row, column);
  if (column.kind === 'name') {
    return (
      <th scope="row">
        <span className="raylab-Row">
          <span className="raylab-Numbers-name raylab-Clipped" title={row.name}>
            <bdi>{row.name}</bdi>
          </span>{' '}
          {row.mark === 'best' && <span className="raylab-Badge raylab-mod-best">best</span>}
        </span>
      </th>
    );
  }
  if (column.kind === 'state') {
    return (
      <td>
        <StateName state={row.state} />
      </td>
    );
  }
  if (value === undefined) {
    return <td />;
  }
  if (column.kind === 'measured') {
    const format = MEASUREMENTS[column.key as keyof typeof MEASUREMENTS];
    return <td>{typeof value === 'number' && format(value)}</td>;
  }
  return (
    <td className="raylab-Clipped" title={value === null ? undefined : String(value)}>
      {column.kind === 'metric' ? metric(row.metrics[column.key] ?? null) : configValue(value)}
    </td>
  );
}
