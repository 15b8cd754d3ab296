import * as React from 'react';

import { joinWithDots, rate } from '../../records/format';
import type { Part, Workload } from '../../records/wire';
import { gpuList } from '../../records/wording';
import { PartRows, Problems } from '../Parts';
import type { LibraryView } from '../view';
import { amountInWords } from '../wording';

export const data: LibraryView = {
  alwaysHasBar: true,
  inWords: workload => {
    const rows = rowsInWords(workload);
    return joinWithDots([(workload.state !== 'running' || !rows) && workload.state, rows]);
  },
  Body: ({ workload, isExpanded, run }) => (
    <>
      <Problems workload={workload} run={run} />
      {isExpanded && <PartRows label="Operators" parts={workload.parts} describe={inWords} />}
    </>
  )
};

function inWords(operator: Part): string {
  const { state, gpus } = operator;
  const rows = rowsInWords(operator);
  return joinWithDots([rows, (state !== 'running' || !rows) && state, gpuList(gpus)]);
}

function rowsInWords(work: Workload | Part): string {
  const isFinished = work.state === 'finished';
  return joinWithDots([
    amountInWords(isFinished ? { ...work, total: null } : work, 'row'),
    work.state === 'running' && work.rate && rate(work.rate)
  ]);
}
