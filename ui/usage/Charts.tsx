import * as React from 'react';

import type { CellActions } from '../common/actions';
import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { CellLink, SmallButton, useLimit } from '../common/parts';
import { exactDuration, number } from '../records/format';
import type { CellSpan, ClusterCharts } from '../records/wire';
import { Plot } from './Plot';
import { QUANTITIES, linesOf, peakInWords } from './quantities';

const PERIODS = { '15 minutes': 900, '1 hour': 3600, '12 hours': 43_200, All: undefined };
const NODES_PER_PAGE = 8;
const MAX_CELLS = 8;
const HEIGHT = 130;

interface Props {
  load: (query: { seconds?: number; offset: number; limit: number }) => Promise<ClusterCharts>;
  actions: CellActions;
}

/** What a cluster's nodes have used over time, with the cells that ran meanwhile. */
export function Charts({ load, actions }: Props): React.JSX.Element {
  const [{ seconds, offset }, setQuery] = React.useState({
    seconds: PERIODS.All as number | undefined,
    offset: 0
  });
  const loadPage = React.useCallback(
    () => load({ seconds, offset, limit: NODES_PER_PAGE }),
    [load, seconds, offset]
  );
  const loaded = useLoad(loadPage, true);
  const total = loaded.value?.total ?? 0;
  const turn = (step: number) => setQuery({ seconds, offset: offset + step * NODES_PER_PAGE });
  return (
    <>
      <div className="raylab-Tools">
        <span role="group" aria-label="Period">
          {Object.entries(PERIODS).map(([label, period]) => (
            <SmallButton
              key={label}
              aria-pressed={period === seconds}
              onClick={() => setQuery({ seconds: period, offset: 0 })}
            >
              {label}
            </SmallButton>
          ))}
        </span>
        {total > NODES_PER_PAGE && (
          <span role="group" aria-label="Nodes">
            Nodes {number(offset + 1)}–{number(Math.min(total, offset + NODES_PER_PAGE))} of{' '}
            {number(total)}
            <SmallButton aria-label="Previous nodes" disabled={!offset} onClick={() => turn(-1)}>
              ‹
            </SmallButton>
            <SmallButton
              aria-label="Next nodes"
              disabled={offset + NODES_PER_PAGE >= total}
              onClick={() => turn(1)}
            >
              ›
            </SmallButton>
          </span>
        )}
      </div>
      <Loading of={loaded}>
        {({ nodes, since, until, cells }) => (
          <>
            {!nodes.length && <p className="raylab-Quiet">There are no readings yet.</p>}
            {QUANTITIES.map(quantity => {
              const lines = linesOf(nodes, quantity);
              return (
                lines.length > 0 && (
                  <section key={quantity.name} className="raylab-Chart">
                    <h4>
                      {quantity.label}{' '}
                      <span className="raylab-Quiet">{peakInWords(lines, quantity)}</span>
                    </h4>
                    <Plot {...{ quantity, lines, since, until, cells }} height={HEIGHT} />
                  </section>
                )
              );
            })}
            {cells.length > 0 && <Cells cells={cells} actions={actions} />}
          </>
        )}
      </Loading>
    </>
  );
}

function Cells(props: { cells: readonly CellSpan[]; actions: CellActions }): React.JSX.Element {
  const [shown, more] = useLimit([...props.cells].reverse(), MAX_CELLS);
  return (
    <section className="raylab-Chart">
      <h4>Cells</h4>
      <ul aria-label="Cells">
        {shown.map(cell => (
          <li key={`${cell.kernel_id}/${cell.started_at}`}>
            {new Date(cell.started_at * 1000).toLocaleTimeString('en-GB')}{' '}
            <CellLink cell={cell} actions={props.actions} />{' '}
            <span className="raylab-Quiet">{exactDuration(cell.ended_at - cell.started_at)}</span>
          </li>
        ))}
      </ul>
      {more}
    </section>
  );
}
