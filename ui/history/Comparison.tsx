import * as React from 'react';

import type { CellActions } from '../common/actions';
import { useLoadOnce } from '../common/hooks';
import { Loading } from '../common/Loading';
import { NumberTable } from '../numbers/NumberTable';
import { pairedRows } from '../numbers/table';
import { numberRanges } from '../records/facts';
import { rangeInWords } from '../records/format';
import type { SavedRun } from '../records/wire';
import { gpuUseInWords } from '../strip/summary';
import { PastRun } from './PastRun';
import { dateInWords, savedCluster, savedDuration, savedOutcome, savedTitle } from './wording';

interface Props {
  /** The earlier one comes first. */
  runs: readonly [SavedRun, SavedRun];
  actions: CellActions;
  clock: () => number;
}

const LABELS = ['A', 'B'];

/** Two past runs side by side, and the numbers of the calls that both have made. */
export function Comparison({ runs, actions, clock }: Props): React.JSX.Element {
  const load = React.useCallback(
    () => Promise.all(runs.map(run => actions.detailSource(run.cluster_id, run.id).numbers())),
    [runs, actions]
  );
  const ranges = runs.map(run => new Map(numberRanges(run).map(range => [range.name, range])));
  const names = [...new Set(ranges.flatMap(byName => [...byName.keys()]))];
  const facts: [string, (string | null | undefined)[]][] = [
    ['Cluster', runs.map(savedCluster)],
    ['Outcome', runs.map(savedOutcome)],
    ['Took', runs.map(savedDuration)],
    ['GPUs', runs.map(({ gpu_use }) => gpu_use && gpuUseInWords(gpu_use))],
    ...names.map((name): (typeof facts)[0] => [
      name,
      ranges.map(byName => byName.get(name)).map(range => range && rangeInWords(range))
    ]),
    [
      'Slowest line',
      runs.map(
        ({ time_by_line: [line] }) => line && `${Math.round(100 * line.share)} % ${line.code}`
      )
    ]
  ];
  return (
    <>
      <table className="raylab-Table raylab-Comparison" aria-label="Comparison">
        <thead>
          <tr>
            <td />
            {runs.map((run, index) => (
              <th key={index} scope="col">
                {LABELS[index]}: {savedTitle(run)}, {dateInWords(run.started_at, clock())}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {facts
            .filter(([, values]) => values.some(Boolean))
            .map(([name, values], row) => (
              <tr key={row}>
                <th scope="row">{name}</th>
                {values.map((value, index) => (
                  <td key={index}>{value}</td>
                ))}
              </tr>
            ))}
        </tbody>
      </table>
      <Loading of={useLoadOnce(load)}>
        {pages => (
          <NumberTable
            noun="Call"
            rows={pairedRows(
              pages.map(page => page.tasks),
              LABELS
            )}
          />
        )}
      </Loading>
      <div className="raylab-SideBySide">
        {runs.map((run, index) => (
          <section key={index} aria-label={`Run ${LABELS[index]}`}>
            <h4>{LABELS[index]}</h4>
            <PastRun saved={run} actions={actions} clock={clock} startsOpen />
          </section>
        ))}
      </div>
    </>
  );
}
