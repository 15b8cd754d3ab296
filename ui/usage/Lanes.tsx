import * as React from 'react';

import type { NodeChart } from '../records/wire';
import { Plot } from './Plot';
import { QUANTITIES, linesOf, peakInWords } from './quantities';

const HEIGHT = 22;

/** Rows for a timeline's grid: what each node used meanwhile. */
export function Lanes(props: {
  nodes: readonly NodeChart[];
  since: number;
  until: number;
}): React.ReactNode {
  const { nodes, since, until } = props;
  return nodes
    .filter(({ times }) => times.length > 1)
    .flatMap(node =>
      QUANTITIES.map(quantity => {
        const lines = linesOf([node], quantity);
        return (
          lines.length > 0 && (
            <React.Fragment key={`${node.name}/${quantity.name}`}>
              <span className="raylab-Timeline-label raylab-Quiet">
                {quantity.label}
                {nodes.length > 1 && `, ${node.name}`}
              </span>
              <div className="raylab-UsageLane">
                <Plot {...{ quantity, lines, since, until }} height={HEIGHT} />
                <span aria-hidden="true">{peakInWords(lines, quantity)}</span>
              </div>
            </React.Fragment>
          )
        );
      })
    );
}
