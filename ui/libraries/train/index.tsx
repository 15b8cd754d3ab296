import * as React from 'react';

import { Metrics } from '../../common/Curve';
import { isUnfinished } from '../../records/facts';
import { joinWithDots, number, plural } from '../../records/format';
import type { Progress } from '../../records/wire';
import { Problems, Ranks } from '../Parts';
import type { LibraryView } from '../view';
import { metricsInWords } from '../wording';

export const train: LibraryView = {
  inWords: workload => {
    const { state, parts } = workload;
    return joinWithDots([
      state,
      parts.length > 0 && plural(parts.length, 'rank'),
      stepInWords(workload),
      !isUnfinished(workload) && state !== 'failed' && metricsInWords(workload)
    ]);
  },
  Body: ({ workload, isExpanded, run }) => (
    <>
      <Problems workload={workload} run={run} />
      {isExpanded && <Metrics of={workload} />}
      {isExpanded && run && <Ranks ranks={workload.parts} describe={stepInWords} run={run} />}
    </>
  )
};

function stepInWords({ done, total }: Progress): string {
  return done ? `step ${number(done)}${total === null ? '' : ` of ${number(total)}`}` : '';
}
